/* From glibc 2.41, fork takes popen's list lock after the fork handlers, and popen calls realloc under that lock
   once many streams are open. Neither may wait for the other indefinitely. */
#include "test.h"

enum { OPEN_STREAM_COUNT = 40, POPEN_COUNT = 300 };
static _Atomic bool is_done;

static void *fork_until_done(void *unused) {
    while (!is_done) {
        pid_t pid = fork();
        if (pid == 0) _exit(0);
        CHECK(wait_for_child(pid) == 0);
    }
    return unused;
}

int main(void) {
    unsetenv("LD_PRELOAD");
    for (int i = 0; i < OPEN_STREAM_COUNT; i++) CHECK(popen("exit", "r"));
    pthread_t thread = start_thread(fork_until_done, NULL);
    for (int i = 0; i < POPEN_COUNT; i++) CHECK(pclose(popen("exit", "r")) == 0);
    is_done = true;
    join_thread(thread);
}
