/* A left-leaning red-black tree with payloads of many sizes keeps its order, colours, black
   height and contents through a million seeded insertions and removals. */
#include "test.h"

enum { KEYS = 50000, STEPS = 1000000, CHECK_EVERY = 50000, MAX_PAYLOAD_LOG2 = 11 };

struct node {
    struct node *left, *right;
    int key;
    bool red;
    void *payload;
    size_t size;
};

static bool present[KEYS];
static uint64_t random_state = 1;

static bool is_red(struct node *node) { return node && node->red; }

static struct node *rotate_left(struct node *node) {
    struct node *top = node->right;
    node->right = top->left;
    top->left = node;
    top->red = node->red;
    node->red = true;
    return top;
}

static struct node *rotate_right(struct node *node) {
    struct node *top = node->left;
    node->left = top->right;
    top->right = node;
    top->red = node->red;
    node->red = true;
    return top;
}

static void flip_colours(struct node *node) {
    node->red = !node->red;
    node->left->red = !node->left->red;
    node->right->red = !node->right->red;
}

static struct node *rebalance(struct node *node) {
    if (is_red(node->right) && !is_red(node->left)) node = rotate_left(node);
    if (is_red(node->left) && is_red(node->left->left)) node = rotate_right(node);
    if (is_red(node->left) && is_red(node->right)) flip_colours(node);
    return node;
}

static struct node *new_node(int key) {
    struct node *node = calloc(1, sizeof *node);
    node->key = key;
    node->red = true;
    node->size = random_size(&random_state, MAX_PAYLOAD_LOG2);
    node->payload = malloc(node->size);
    fill_pattern(node->payload, node->size, key);
    return node;
}

static struct node *insert_key(struct node *node, int key) {
    if (!node) return new_node(key);
    if (key < node->key) node->left = insert_key(node->left, key);
    else node->right = insert_key(node->right, key);
    return rebalance(node);
}

static struct node *move_red_left(struct node *node) {
    flip_colours(node);
    if (!is_red(node->right->left)) return node;
    node->right = rotate_right(node->right);
    node = rotate_left(node);
    flip_colours(node);
    return node;
}

static struct node *move_red_right(struct node *node) {
    flip_colours(node);
    if (!is_red(node->left->left)) return node;
    node = rotate_right(node);
    flip_colours(node);
    return node;
}

static struct node *detach_min(struct node *node, struct node **min_node) {
    if (!node->left) {
        *min_node = node;
        return NULL;
    }
    if (!is_red(node->left) && !is_red(node->left->left)) node = move_red_left(node);
    node->left = detach_min(node->left, min_node);
    return rebalance(node);
}

static struct node *remove_key(struct node *node, int key) {
    if (key < node->key) {
        if (!is_red(node->left) && !is_red(node->left->left)) node = move_red_left(node);
        node->left = remove_key(node->left, key);
        return rebalance(node);
    }
    if (is_red(node->left)) node = rotate_right(node);
    if (node->right && !is_red(node->right) && !is_red(node->right->left)) node = move_red_right(node);
    if (key != node->key) {
        node->right = remove_key(node->right, key);
        return rebalance(node);
    }
    struct node *successor = NULL;
    if (node->right) {
        struct node *right = detach_min(node->right, &successor);
        successor->left = node->left;
        successor->right = right;
        successor->red = node->red;
    }
    CHECK(matches_pattern(node->payload, node->size, key));
    free(node->payload);
    free(node);
    return successor ? rebalance(successor) : NULL;
}

/* Checks a subtree whose keys lie in [low, high), counts its nodes and returns its black height. */
static int check_subtree(struct node *node, int low, int high, int *count) {
    if (!node) return 0;
    CHECK(low <= node->key && node->key < high && present[node->key]);
    CHECK(!is_red(node->right) && !(node->red && is_red(node->left)));
    CHECK(matches_pattern(node->payload, node->size, node->key));
    int height = check_subtree(node->left, low, node->key, count);
    CHECK(height == check_subtree(node->right, node->key + 1, high, count));
    ++*count;
    return height + !node->red;
}

int main(void) {
    struct node *root = NULL;
    int expected = 0;
    for (int step = 1; step <= STEPS; step++) {
        int key = random_below(&random_state, KEYS);
        if (present[key] && !is_red(root->left)) root->red = true;
        root = present[key] ? remove_key(root, key) : insert_key(root, key);
        if (root) root->red = false;
        present[key] = !present[key];
        expected += present[key] ? 1 : -1;
        if (step % CHECK_EVERY != 0) continue;
        int count = 0;
        check_subtree(root, 0, KEYS, &count);
        CHECK(count == expected);
    }
}
