/* PID 1 forks into a new PID namespace, so its child has the same pid. The child still counts from zero. */
#include "test.h"

#include <jmalloc.h>
#include <sched.h>

static void check_child_counts(void *unused) {
    (void)unused;
    CHECK(getpid() == 1 && FIND_EXPORT(jmalloc_process_counts)().malloc < 100);
}

static void fork_as_init(void *unused) {
    for (int i = 0; i < 1000; i++) free(malloc(100));
    CHECK(getpid() == 1 && unshare(CLONE_NEWPID) == 0);
    struct child child = run_forked(check_child_counts, unused);
    CHECK_CHILD(child, child.status == 0);
}

int main(void) {
    if (unshare(CLONE_NEWPID) != 0 && unshare(CLONE_NEWUSER | CLONE_NEWPID) != 0)
        skip_test("this user cannot create a PID namespace");
    struct child child = run_forked(fork_as_init, NULL);
    CHECK_CHILD(child, child.status == 0);
}
