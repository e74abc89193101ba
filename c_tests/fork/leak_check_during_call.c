/* A forked child does not report as leaked a block that another thread was allocating or resizing at the time
   of the fork. */
#include "test.h"

enum { THREADS = 3, FORKS = 40, STACK_SIZE = 256 << 10 };

static bool is_done;
static char stacks[THREADS][STACK_SIZE] __attribute__((aligned(64)));

static void *resize_until_done(void *unused) {
    while (!__atomic_load_n(&is_done, __ATOMIC_RELAXED)) free(realloc(malloc(200 * KIB), 900 * KIB));
    return unused;
}

int main(int argc, char **argv) {
    (void)argv;
    if (argc < 2) {
        struct child child = run_self("fork", STRING_LIST("JMALLOC_LEAKS=1"));
        CHECK_CHILD(child, !*child.err);
        return 0;
    }
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) {
        pthread_attr_t attributes;
        pthread_attr_init(&attributes);
        pthread_attr_setstack(&attributes, stacks[i], STACK_SIZE);
        CHECK(pthread_create(&threads[i], &attributes, resize_until_done, NULL) == 0);
    }
    for (int i = 0; i < FORKS; i++) {
        pid_t pid = fork();
        /* Overwrite the stacks of the parent's other threads, as new threads in the child would. */
        if (pid == 0) memset(opaque(stacks), 0, sizeof stacks), _exit(0);
        CHECK(wait_for_child(pid) == 0);
    }
    __atomic_store_n(&is_done, true, __ATOMIC_RELAXED);
    for (int i = 0; i < THREADS; i++) join_thread(threads[i]);
}
