/* The tools' unwind caches stay bounded when every new thread has its stack at a different address. */
#include "test.h"

enum { THREADS = 3000, DEPTHS = 16, STACK_SIZE = 256 << 10, STACK_OFFSET = 64 };

static void allocate_at_each_depth(int depth) {
    free(opaque(malloc(16)));
    if (depth > 0) allocate_at_each_depth(depth - 1);
    opaque(NULL);
}

static void *run_worker(void *unused) {
    allocate_at_each_depth(DEPTHS);
    return unused;
}

int main(int argc, char **argv) {
    (void)argv;
    if (argc < 2) return print_message("%s", run_self("churn", STRING_LIST("JMALLOC_LEAKS=1")).out), 0;
    static char stacks[STACK_SIZE + THREADS * STACK_OFFSET] __attribute__((aligned(64)));
    long before = get_rss_mib();
    for (int i = 0; i < THREADS; i++) {
        pthread_t thread;
        pthread_attr_t attributes;
        pthread_attr_init(&attributes);
        pthread_attr_setstack(&attributes, stacks + i * STACK_OFFSET, STACK_SIZE);
        CHECK(pthread_create(&thread, &attributes, run_worker, NULL) == 0);
        join_thread(thread);
    }
    check_at_most("MiB of RSS growth", get_rss_mib() - before, 4);
}
