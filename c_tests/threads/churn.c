/* The memory of exited threads is reused, although each thread leaves one live block. Peak RSS stays within
   48 MiB over 4,000 threads that allocate about 0.5 MiB each. */
#include "test.h"

enum { ROUNDS = 1000, CONCURRENT_THREADS = 4, BLOCKS = 200, MAX_SIZE_LOG2 = 15, SURVIVOR_SIZE = 64, LIMIT_MIB = 48 };
static void *survivors[ROUNDS * CONCURRENT_THREADS];

static void *run_worker(void *index) {
    uint64_t random = (size_t)index;
    void *blocks[BLOCKS];
    for (int i = 0; i < BLOCKS; i++) blocks[i] = allocate_dirty(random_size(&random, MAX_SIZE_LOG2));
    fill_pattern(survivors[(size_t)index] = malloc(SURVIVOR_SIZE), SURVIVOR_SIZE, (size_t)index);
    free_all(blocks, BLOCKS);
    return NULL;
}

int main(void) {
    for (size_t round = 0; round < ROUNDS; round++) {
        pthread_t threads[CONCURRENT_THREADS];
        for (size_t i = 0; i < CONCURRENT_THREADS; i++)
            threads[i] = start_thread(run_worker, (void *)(round * CONCURRENT_THREADS + i));
        for (size_t i = 0; i < CONCURRENT_THREADS; i++) join_thread(threads[i]);
    }
    for (size_t i = 0; i < ARRAY_LENGTH(survivors); i++) CHECK(matches_pattern(survivors[i], SURVIVOR_SIZE, i));
    free_all(survivors, ARRAY_LENGTH(survivors));
    check_at_most("MiB peak", get_peak_rss_mib(), LIMIT_MIB);
}
