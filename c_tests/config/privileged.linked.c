/* An AT_SECURE process ignores the JMALLOC_* variables: it prints no report or diagnostic and creates no
   file. The loader also ignores LD_PRELOAD in such a process, so this test links the library. */
#include "test.h"

#include <sys/auxv.h>

enum { NOGROUP = 65534 };

static struct child run_copy(void) {
    return run_program("./copy", "allocate",
                       STRING_LIST("JMALLOC_STATS=json", "JMALLOC_OUTPUT=report", "JMALLOC_TYPO=1"));
}

int main(int argc, char **argv) {
    (void)argv;
    if (argc > 1) {
        exercise_all_tiers();
        print_message("%s", getauxval(AT_SECURE) ? "secure" : "ordinary");
        return 0;
    }
    if (geteuid() != 0) skip_test("only root can make a set-group-ID copy");
    int copy_fd = open("copy", O_WRONLY | O_CREAT | O_EXCL, 0700);
    copy_file("/proc/self/exe", copy_fd);
    close(copy_fd);

    /* Control: without the set-group-ID bit, the same program honours the variables. */
    run_copy();
    CHECK(unlink("report") == 0);

    if (chown("copy", 0, NOGROUP) || chmod("copy", S_ISGID | 0710)) skip_test("cannot set the group ID bit");
    struct child run = run_copy();
    if (strcmp(run.out, "secure") != 0) skip_test("the set-group-ID bit has no effect here");
    CHECK_CHILD(run, run.err[0] == '\0' && access("report", F_OK) != 0);
}
