/* With no variable set, the library prints nothing and keeps no fd open, even when calls fail. */
#include "test.h"

enum { FD_SCAN_LIMIT = 2048 };

static int count_open_fds(void) {
    int count = 0;
    for (int fd = 0; fd < FD_SCAN_LIMIT; fd++) count += fcntl(fd, F_GETFD) != -1;
    return count;
}

static int initial_fd_count;
static void before_constructors(void) { initial_fd_count = count_open_fds(); }
RUN_BEFORE_CONSTRUCTORS(before_constructors);

int main(int argc, char **argv) {
    (void)argv;
    if (argc > 1) {
        exercise_all_tiers();
        CHECK_ENOMEM(malloc(IMPOSSIBLE_SIZE));
        CHECK(count_open_fds() == initial_fd_count);
        return 0;
    }
    struct child run = run_self("allocate", NULL);
    CHECK_CHILD(run, run.out[0] == '\0' && run.err[0] == '\0');
}
