/* The very first allocation may arrive before any constructor has run, from inside
   atexit, pthread_atfork or pthread_setspecific, while libc holds that function's lock. */
#include "test.h"

static void do_nothing(void) {}

static void before_constructors(int argc, char **argv) {
    if (argc < 2) return;
    start_watchdog();
    pthread_key_t key;
    for (int i = 0; i < 100; i++) {
        if (argv[1][0] == 'e') atexit(do_nothing);
        if (argv[1][0] == 'f') pthread_atfork(do_nothing, do_nothing, do_nothing);
        if (argv[1][0] == 'k' && pthread_key_create(&key, NULL) == 0) pthread_setspecific(key, argv);
    }
}
RUN_BEFORE_CONSTRUCTORS(before_constructors);

static void *allocate(void *unused) {
    free(malloc(100));
    return unused;
}

int main(int argc, char **argv) {
    (void)argv;
    pthread_t thread;
    if (argc > 1) return pthread_create(&thread, NULL, allocate, NULL) || pthread_join(thread, NULL);
    static const char *const modes[] = {"exit", "fork", "keys"};
    int passed = 0, status;
    for (int i = 0; i < 3; i++) {
        if (fork() == 0) _exit(exec_program("/proc/self/exe", modes[i]));
        wait(&status);
        if (status == 0) passed++;
        else printf("%s: wait status %d\n", modes[i], status);
    }
    printf("%d of 3 start-ups succeeded\n", passed);
    return passed != 3;
}
