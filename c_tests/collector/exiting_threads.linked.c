/* /proc/self/task can omit a thread if another thread exits while it is being read. A collection must neither
   fail nor miss a thread in that case. */
#include "trees.h"

enum { ROUNDS = 400, EXITING_THREADS = 24, DEPTH = 2 };

static pthread_barrier_t barrier;

static void *spin_and_exit(void *iterations) {
    pthread_barrier_wait(&barrier);
    for (volatile size_t iteration = 0; iteration < (size_t)iterations; iteration++) {}
    return NULL;
}

static void *collect(void *unused) {
    struct node *tree = build_tree(DEPTH, 7, 32);
    pthread_barrier_wait(&barrier);
    CHECK(jmalloc_gc_collect() >= 0);
    build_tree(DEPTH, 8, 32);
    CHECK(is_tree_intact(tree, DEPTH, 7));
    return unused;
}

int main(void) {
    pthread_barrier_init(&barrier, NULL, EXITING_THREADS + 1);
    for (uint64_t round = 0, state = 1; round < ROUNDS; round++) {
        start_watchdog();
        pthread_t threads[EXITING_THREADS + 1];
        for (int i = 0; i < EXITING_THREADS; i++)
            threads[i] = start_thread(spin_and_exit, (void *)random_below(&state, 20000));
        threads[EXITING_THREADS] = start_thread(collect, NULL);
        for (int i = 0; i <= EXITING_THREADS; i++) join_thread(threads[i]);
    }
}
