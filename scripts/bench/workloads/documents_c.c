/* Keeps a pool of JSON-like documents: builds one, copies another, and drops the two that they replace.
 * documents_cxx.cc and documents_rust.rs do the same job in their own way.
 *
 *   documents_c POOL STEPS [pause]
 *
 * With `pause` it keeps its heap until stdin reaches end of file.
 */
#include "common.h"

enum { DEPTH = 3, MAX_CHILDREN = 8, MIN_TEXT = 4, TEXT_DOUBLINGS = 6 };

struct value {
    char *text;
    size_t count;
    struct value **children;
};

static struct value **volatile pool;

static void append(struct value *parent, struct value *child) {
    parent->children = realloc(parent->children, ++parent->count * sizeof child);
    parent->children[parent->count - 1] = child;
}

static struct value *create_value(size_t length) {
    struct value *value = calloc(1, sizeof *value);
    value->text = memset(malloc(length + 1), 'a', length);
    value->text[length] = 0;
    return value;
}

static struct value *build(uint64_t *state, int depth) {
    struct value *value = create_value(random_log_uniform(state, MIN_TEXT, TEXT_DOUBLINGS));
    for (size_t remaining = depth ? random_below(state, MAX_CHILDREN) : 0; remaining; remaining--)
        append(value, build(state, depth - 1));
    return value;
}

static struct value *copy(const struct value *from) {
    struct value *value = create_value(strlen(from->text));
    for (size_t i = 0; i < from->count; i++) append(value, copy(from->children[i]));
    return value;
}

/* Frees `value` recursively, and returns the number of values freed. */
static size_t free_value(struct value *value) {
    if (!value) return 0;
    size_t count = 1;
    for (size_t i = 0; i < value->count; i++) count += free_value(value->children[i]);
    free(value->children), free(value->text), free(value);
    return count;
}

int main(int argc, char **argv) {
    assert(argc >= 3);
    size_t size = atol(argv[1]), steps = atol(argv[2]), freed_count = 0;
    pool = calloc(size, sizeof *pool);
    for (size_t i = 0; i < steps; i++) {
        struct value *documents[2] = {build(&seed, DEPTH)};
        documents[1] = copy(documents[0]);
        for (int which = 0; which < 2; which++) {
            struct value **slot = &pool[random_below(&seed, size)];
            freed_count += free_value(*slot);
            *slot = documents[which];
        }
    }
    printf("%zu\n", freed_count);
    fflush(stdout);
    if (argc > 3) getchar();
}
