/* A child that is forked while its parent exits, after the libraries' destructors have run, has a usable heap.
   The fork comes from a late exit handler, and from another thread while that handler waits. */
#include "test.h"

enum { THREAD_COUNT = 4, FORK_COUNT = 40, BATCH_SIZE = 100 };

static void allocate_and_free_batch(void) {
    void *blocks[BATCH_SIZE];
    allocate_all(blocks, BATCH_SIZE, 3000);
    free_all(blocks, BATCH_SIZE);
}

static void *allocate_forever(void *unused) {
    for (;;) allocate_and_free_batch();
    return unused;
}

static void *fork_children(void *unused) {
    for (int i = 0; i < FORK_COUNT; i++) {
        pid_t pid = fork();
        if (pid == 0) alarm(10), allocate_and_free_batch(), _exit(0);
        CHECK_MSG(wait_for_child(pid) == 0, "for child %d", i);
    }
    return unused;
}

static void fork_at_exit(int status, void *unused) {
    fork_children(unused);
    run_thread(fork_children, unused);
    _exit(status != EXIT_FAILURE);
}

/* Registered this early, the handler runs after the libraries' destructors. */
static void register_handler(void) { on_exit(fork_at_exit, NULL); }
RUN_BEFORE_CONSTRUCTORS(register_handler);

int main(void) {
    allocate_and_free_batch();
    for (int i = 0; i < THREAD_COUNT; i++) start_thread(allocate_forever, NULL);
    usleep(20000);
    return EXIT_FAILURE; /* The handler turns this into success. */
}
