/* Fork handlers may allocate at every size, whether they are registered before the library's
   or after, in a single-threaded process and while other threads allocate. */
#include "test.h"

#include <stdatomic.h>

enum { THREADS = 2, FORKS = 40, REGISTRATIONS = 2 };
static int handler_calls;
static atomic_bool stop;

static void handler(void) {
    exercise_all_tiers();
    handler_calls++;
}

static void register_handlers(void) { pthread_atfork(handler, handler, handler); }
RUN_BEFORE_CONSTRUCTORS(register_handlers);

static void *churn(void *unused) {
    while (!stop) exercise_all_tiers();
    return unused;
}

static void *use_heap(void *unused) {
    exercise_all_tiers();
    return unused;
}

static void fork_repeatedly(void) {
    for (int i = 0; i < FORKS; i++) {
        handler_calls = 0;
        pid_t pid = fork();
        CHECK(handler_calls == 2 * REGISTRATIONS);
        if (pid == 0) {
            start_watchdog();
            exercise_all_tiers();
            run_thread(use_heap, NULL);
            _exit(0);
        }
        CHECK(wait_for_child(pid) == 0);
    }
}

int main(void) {
    register_handlers();
    fork_repeatedly();
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) threads[i] = start_thread(churn, NULL);
    fork_repeatedly();
    stop = true;
    for (int i = 0; i < THREADS; i++) join_thread(threads[i]);
}
