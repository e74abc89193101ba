/* The functions in jmalloc.h return the process's and the calling thread's counts, and print the report. */
#include "stats/report.h"

#include <jmalloc.h>

/* The second thread reuses the first thread's heap, but its counts start from zero. */
static void *count_own_calls(void *unused) {
    CHECK(jmalloc_allocations(jmalloc_thread_counts()) == 0);
    for (int i = 0; i < 1000; i++) free(calloc(1, 1 + i * 100));
    jmalloc_counts own = jmalloc_thread_counts();
    CHECK(own.calloc == 1000 && own.free == 1000 && jmalloc_allocations(own) == 1000);
    return unused;
}

static void report_in_child(void *unused) {
    (void)unused;
    free(malloc(1));
    CHECK(jmalloc_allocations(jmalloc_thread_counts()) == 1 && jmalloc_process_counts().free == 1);
    jmalloc_print_report(JMALLOC_JSON);
    jmalloc_print_report(JMALLOC_TEXT);
}

int main(void) {
    run_thread(count_own_calls, NULL);
    jmalloc_counts process = jmalloc_process_counts(), thread = jmalloc_thread_counts();
    run_thread(count_own_calls, NULL);
    CHECK(jmalloc_process_counts().calloc == process.calloc + 1000);
    CHECK(jmalloc_thread_counts().calloc == thread.calloc);

    struct child child = run_forked(report_in_child, NULL);
    CHECK_CHILD(child, child.status == 0 && contains(child.err, "busiest size classes"));
    check_calls(parse_call_counts(child.err), (struct call_counts){.malloc = 1, .free = 1});
}
