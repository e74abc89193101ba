/* malloc_trim flushes the caches of threads that are running, or preempted at any instruction. No block is
   handed out twice, purged while it is live, or lost. */
#include "test.h"

enum { THREAD_COUNT = 6, SLOT_COUNT = 256, TRIM_COUNT = 1500 };
static _Atomic bool is_done;

static void *replace_blocks(void *seed) {
    uint64_t random = (uint64_t)seed, *blocks[SLOT_COUNT] = {0}, tags[SLOT_COUNT];
    while (!is_done) {
        size_t slot = random_below(&random, SLOT_COUNT), size = 8 + random_size(&random, slot % 16 ? 8 : 14);
        CHECK(!blocks[slot] || *blocks[slot] == tags[slot]);
        if (size % 4) free(blocks[slot]), blocks[slot] = NULL;
        if (size % 4 == 1) continue;
        CHECK((blocks[slot] = blocks[slot] ? realloc(blocks[slot], size) : malloc(size)));
        *blocks[slot] = tags[slot] = random;
    }
    free_all((void **)blocks, SLOT_COUNT);
    return NULL;
}

int main(void) {
    pthread_t threads[THREAD_COUNT];
    for (long i = 0; i < THREAD_COUNT; i++) threads[i] = start_thread(replace_blocks, (void *)i);
    for (int i = 0; i < TRIM_COUNT; i++) malloc_trim(0), usleep(100);
    is_done = true;
    for (int i = 0; i < THREAD_COUNT; i++) join_thread(threads[i]);
    malloc_trim(0);
    verify_heap_structures();
    check_at_most("KiB still in the heap", mallinfo2().arena / KIB, 128);
}
