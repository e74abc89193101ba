/* Writes to freed blocks of any size, even after their memory has been reused, do not reach the allocator's
   own structures. A write to memory that has been unmapped would fault, so the kernel does the writing. */
#include "test.h"

#include <sys/uio.h>

enum { SMALL_COUNT = 20000 };
static void *small_blocks[SMALL_COUNT];

static void overwrite_if_mapped(char *block, size_t size) {
    static char garbage[4 * KIB];
    memset(garbage, 0x41, sizeof garbage);
    for (size_t offset = 0; offset < size; offset += sizeof garbage) {
        size_t length = min_size(sizeof garbage, size - offset);
        struct iovec source = {garbage, length}, destination = {block + offset, length};
        if (process_vm_writev(getpid(), &source, 1, &destination, 1, 0) < 0 && errno != EFAULT)
            skip_test("process_vm_writev is not allowed");
    }
}

static void *allocate_small_blocks(void *unused) {
    for (size_t i = 0; i < SMALL_COUNT; i++) CHECK((small_blocks[i] = malloc(16 + i % 64 * 16)));
    return unused;
}

static sem_t may_allocate, has_allocated;

static void *allocate_on_request(void *unused) {
    sem_wait(&may_allocate);
    allocate_small_blocks(unused);
    sem_post(&has_allocated);
    return unused;
}

int main(void) {
    pthread_t thread = start_thread(allocate_on_request, NULL);
    for (size_t i = 0; i < ARRAY_LENGTH(TIER_SIZES); i++) {
        char *freed = malloc(TIER_SIZES[i]);
        free(opaque(freed));
        /* The largest block's addresses are vacant while a new thread's heap and arena are created. */
        if (i + 1 == ARRAY_LENGTH(TIER_SIZES)) malloc_trim(0), sem_post(&may_allocate), sem_wait(&has_allocated);
        else allocate_small_blocks(NULL);
        overwrite_if_mapped(opaque(freed), TIER_SIZES[i]);
        verify_heap_structures();
        free_all(small_blocks, SMALL_COUNT);
    }
    join_thread(thread);
    exercise_all_tiers();
}
