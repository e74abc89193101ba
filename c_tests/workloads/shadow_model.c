/* Threads make seeded random calls on each other's blocks. Each block's contents match the shadow model, no
   two blocks overlap, and the heap is consistent between rounds. TEST_SEED selects the sequence. */
#include "shadow.h"

enum { THREADS = 4, ROUNDS = 60, STEPS = 2500 };

static void *run_worker(void *seed) {
    uint64_t random = (uint64_t)seed;
    run_steps(&random, STEPS, 50);
    return NULL;
}

/* The main thread takes part in every round, and the others are new each time. */
static void run_round(uint64_t *random) {
    pthread_t threads[THREADS - 1];
    for (size_t i = 0; i < ARRAY_LENGTH(threads); i++)
        threads[i] = start_thread(run_worker, (void *)random_below(random, UINT64_MAX));
    run_worker((void *)random_below(random, UINT64_MAX));
    for (size_t i = 0; i < ARRAY_LENGTH(threads); i++) join_thread(threads[i]);
}

int main(void) {
    model = (__typeof__(model)){.slots = 4096,
                                .typical_size_log2 = 14,
                                .large_size_log2 = 21,
                                .large_one_in = 50,
                                .huge_one_in = 30000,
                                .trim_one_in = 5000};
    init_model();
    uint64_t random = get_env_number("TEST_SEED", 1);
    print_message("seed %lu\n", random);
    for (int round = 0; round < ROUNDS; round++) run_round(&random), check_heap();
    free_slots(0, model.slots, &random);
    check_heap();
}
