/* No reachable block is freed while threads start, exit, fork, collect, and exchange trees through malloc
   blocks that realloc keeps moving. It runs in each mode; argv[1] is the number of rounds. */
#include "trees.h"

enum { THREADS = 8, SLOTS = 64, DEPTH = 3 };

static struct node *shared[SLOTS];
static long steps = 4000;

static void check_tree(struct node *tree) { CHECK(!tree || (tree->tag && is_tree_intact(tree, DEPTH, tree->tag))); }

static void collect_in_child(void *tree) {
    CHECK(jmalloc_gc_collect() >= 0);
    build_tree(8, 1, 32), check_tree(tree);
}

static void *run_mutator(void *seed) {
    uint64_t state = (uintptr_t)seed;
    struct node **holder = calloc(1, sizeof *holder);
    for (long step = 0; step < steps; step++) {
        size_t size = sizeof(struct node) + random_size(&state, random_below(&state, 50) ? 6 : 13);
        struct node *tree = build_tree(DEPTH, 1 + random_below(&state, 1 << 30), size);
        tree = __atomic_exchange_n(&shared[random_below(&state, SLOTS)], tree, __ATOMIC_ACQ_REL);
        check_tree(tree), check_tree(*holder);
        *holder = tree;
        for (int i = 0; i < 8; i++) holder = realloc(holder, sizeof *holder + random_size(&state, 12));
        if (!random_below(&state, 200)) CHECK(jmalloc_gc_collect() >= 0);
        if (!random_below(&state, 8000)) CHECK(run_forked(collect_in_child, *holder).status == 0);
    }
    free(holder);
    return NULL;
}

int main(int argc, char **argv) {
    if (argc < 2) {
        run_self("4", NULL), run_self("1", STRING_LIST("JMALLOC_LEAKS=1"));
        run_self("1", STRING_LIST("JMALLOC_CHECK=1"));
        run_self("1", STRING_LIST("JMALLOC_BACKEND=system"));
        return 0;
    }
    for (long round = 0; round < atol(argv[1]); round++) {
        start_watchdog();
        pthread_t threads[THREADS];
        for (long i = 0; i < THREADS; i++)
            threads[i] = start_thread(run_mutator, (void *)((round * THREADS + i) << 40));
        for (int i = 0; i < THREADS; i++) join_thread(threads[i]);
    }
    for (int i = 0; i < SLOTS; i++) check_tree(shared[i]);
    CHECK(jmalloc_verify_heap() == 0);
}
