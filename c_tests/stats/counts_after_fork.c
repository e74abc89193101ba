/* A forked child counts its own calls from zero, including those in child fork handlers that
   run before and after the library's. The parent's counts include none of them. */
#include "report.h"

enum { PARENT_CALLS = 1000, CHILD_CALLS = 7, HANDLERS = 2 };

static void child_handler(void) { free(memalign(64, 100)); }
static void register_handler(void) { pthread_atfork(NULL, NULL, child_handler); }

static void before_constructors(int argc) {
    if (argc > 1) register_handler();
}
RUN_BEFORE_CONSTRUCTORS(before_constructors);

static void allocate_and_fork(void) {
    register_handler();
    for (int i = 0; i < PARENT_CALLS; i++) free(malloc(100));
    void *inherited = malloc(100);
    pid_t pid = fork();
    if (pid == 0) {
        for (int i = 0; i < CHILD_CALLS; i++) free(calloc(1, 100));
        free(inherited);
        exit(0);
    }
    CHECK(wait_for_child(pid) == 0);
}

int main(int argc, char **argv) {
    (void)argv;
    if (argc > 1) {
        allocate_and_fork();
        return 0;
    }
    struct child run = run_self("fork", JSON_REPORT);
    CHECK_CHILD(run, count_occurrences(run.err, "\n") == 2);
    const char *child_report = run.err, *parent_report = strchr(run.err, '\n') + 1;
    CHECK_CHILD(run,
                get_json_number(child_report, "pid") != run.pid && get_json_number(parent_report, "pid") == run.pid);
    check_calls(parse_call_counts(child_report),
                (struct call_counts){.calloc = CHILD_CALLS, .aligned = HANDLERS, .free = CHILD_CALLS + HANDLERS + 1});
    check_calls(parse_call_counts(parent_report),
                (struct call_counts){.malloc = PARENT_CALLS + 1, .free = PARENT_CALLS});
}
