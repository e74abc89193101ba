/* A fixed amount of small-block churn, divided among threads. Some blocks are freed by another thread.
 *
 *   threads COUNT [SEED]
 */
#include "common.h"

enum {
    MAX_THREADS = 1024,
    TOTAL_STEPS = 24000000,
    TOTAL_LIVE = 64000,
    EXCHANGE_SLOTS = 4096,
    REMOTE_FREE_EVERY = 16, /* One block in this many goes to an exchange slot. */
    MIN_SIZE = 16,
    DOUBLINGS = 6,
};

static int thread_count;
static _Atomic(unsigned char *) exchange_slots[EXCHANGE_SLOTS];

/* Publishes `block` in a shared slot for any thread to free, and frees the slot's previous block. */
static void exchange_block(struct marked_block *block, size_t slot_index) {
    check_marks(block);
    if (block->data) *block->data = (unsigned char)slot_index;
    unsigned char *previous = atomic_exchange(&exchange_slots[slot_index], block->data);
    assert(!previous || *previous == (unsigned char)slot_index);
    free(previous);
}

static void *work(void *index) {
    uint64_t state = seed + ((uintptr_t)index << 40);
    size_t live = jitter(TOTAL_LIVE) / thread_count, steps = TOTAL_STEPS / thread_count;
    struct marked_block *slots = map_table(live * sizeof *slots);
    for (size_t i = 0; i < steps; i++) {
        struct marked_block *slot = &slots[random_below(&state, live)];
        size_t size = random_log_uniform(&state, MIN_SIZE, DOUBLINGS);
        if (i % REMOTE_FREE_EVERY) free_marked(slot);
        else exchange_block(slot, random_below(&state, EXCHANGE_SLOTS));
        *slot = mark_block(malloc(size), size, i);
    }
    free_all_marked(slots, live);
    return NULL;
}

int main(int argc, char **argv) {
    thread_count = argc > 1 ? atoi(argv[1]) : 0;
    if (thread_count < 1 || thread_count > MAX_THREADS) {
        fprintf(stderr, "usage: threads COUNT [SEED], with COUNT from 1 to %d\n", MAX_THREADS);
        return 2;
    }
    if (argc > 2) seed = strtoull(argv[2], NULL, 0);
    run_threads(thread_count, work);
    for (size_t i = 0; i < EXCHANGE_SLOTS; i++) free(exchange_slots[i]);
}
