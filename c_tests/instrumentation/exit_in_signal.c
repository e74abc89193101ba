/* A signal handler may call exit while its thread holds a lock that the report needs. */
#include "test.h"

static void exit_now(int signal) { exit(signal - SIGALRM); }

/* Calls exit from a signal handler, as many programs do on SIGINT, while a trace line is being written. */
static void exit_from_handler(void) {
    run_thread(opaque, NULL);
    signal(SIGALRM, exit_now);
    for (ualarm(300, 0);;) free(opaque(NULL));
}

int main(int argc, char **argv) {
    if (argc > 1 && !strcmp(argv[1], "handler")) exit_from_handler();
    /* About one signal in 200 arrives while the lock is being acquired. */
    for (int i = 0; i < 600; i++)
        run_self("handler", STRING_LIST("JMALLOC_TRACE=1", "JMALLOC_STATS=1", "JMALLOC_OUTPUT=/dev/null"));
}
