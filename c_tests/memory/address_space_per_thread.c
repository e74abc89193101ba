/* mlockall makes every mapped byte resident, so a thread that allocates little must map little. */
#include "test.h"

#include <sched.h>

enum { THREAD_COUNT = 200, STACK_KIB = 128 };
static pthread_barrier_t barrier;

static void *allocate_and_wait(void *unused) {
    for (size_t size = 16; size <= 4 * KIB; size *= 2) free(allocate_dirty(size));
    pthread_barrier_wait(&barrier);
    pause();
    return unused;
}

int main(void) {
    cpu_set_t processors;
    CHECK(sched_getaffinity(0, sizeof processors, &processors) == 0);
    long arena_count = min_size(2 * CPU_COUNT(&processors), THREAD_COUNT), before_mib = read_status_mib("VmData:");
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    CHECK(pthread_attr_setstacksize(&attributes, STACK_KIB * KIB) == 0);
    pthread_barrier_init(&barrier, NULL, THREAD_COUNT + 1);
    for (int i = 0; i < THREAD_COUNT; i++) CHECK(pthread_create(&(pthread_t){0}, &attributes, allocate_and_wait, NULL) == 0);
    pthread_barrier_wait(&barrier);
    long heap_mib = read_status_mib("VmData:") - before_mib - THREAD_COUNT * STACK_KIB / 1024;
    check_at_most("MiB mapped beyond the stacks", heap_mib, 10 + arena_count);
}
