/* Threads free their blocks in random order and sleep, so their caches pin many slabs. malloc_trim returns that
   memory, and the threads' heaps still work when they wake. */
#include "test.h"

enum { THREAD_COUNT = 10, BLOCK_COUNT = 50000, ROUND_COUNT = 2 };
static pthread_barrier_t barrier;

static void *run_worker(void *seed) {
    uint64_t random = (uint64_t)seed;
    for (int round = 0; round < ROUND_COUNT; round++) {
        void **blocks = malloc(BLOCK_COUNT * sizeof *blocks);
        for (int i = 0; i < BLOCK_COUNT; i++) blocks[i] = allocate_dirty(16 + random_below(&random, 32) * 16);
        pthread_barrier_wait(&barrier);
        for (int count = BLOCK_COUNT; count > 0; count--) {
            void **chosen = blocks + random_below(&random, count);
            free(*chosen);
            *chosen = blocks[count - 1];
        }
        free(blocks);
        for (int i = 0; i < 100; i++) free(allocate_dirty(200 * KIB));
        pthread_barrier_wait(&barrier), pthread_barrier_wait(&barrier);
    }
    return NULL;
}

int main(void) {
    pthread_t threads[THREAD_COUNT];
    pthread_barrier_init(&barrier, NULL, THREAD_COUNT + 1);
    for (long i = 0; i < THREAD_COUNT; i++) threads[i] = start_thread(run_worker, (void *)i);
    for (int round = 0; round < ROUND_COUNT; round++) {
        pthread_barrier_wait(&barrier), pthread_barrier_wait(&barrier);
        CHECK(malloc_trim(0) == 1);
        check_at_most("MiB resident after malloc_trim", get_rss_mib(), 12);
        verify_heap_structures();
        pthread_barrier_wait(&barrier);
    }
    for (int i = 0; i < THREAD_COUNT; i++) join_thread(threads[i]);
}
