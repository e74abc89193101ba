/* Start-up and exit scenarios. The exit status is 0 if the library did not interfere. */
#define _GNU_SOURCE
#include <assert.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static char *volatile block;
static int exits_again;

__attribute__((destructor)) static void overrun_at_last(void) {
    if (block) block[40] = 1, assert(malloc(1234));
    if (exits_again) exit(0);
}

static void use_much_stack(void) {
    volatile char bytes[1 << 20];
    for (size_t i = 0; i < sizeof bytes; i++) bytes[i] = 0;
    printf("the handler has run");
}

/* open must always return fd 0, which was just closed. */
static void reopen_stdin(void) {
    for (clock_t start_time = clock(); clock() - start_time < CLOCKS_PER_SEC / 2;)
        for (int i = 0; i < 100; i++) close(0), assert(open("/dev/null", O_RDONLY) == 0);
}

/* Exhausts the fd limit, and leaves unflushed output in a stream on the highest fd. */
static void use_up_descriptors(rlim_t limit) {
    assert(!setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit, limit}));
    int last = STDOUT_FILENO;
    for (int next; (next = dup(STDOUT_FILENO)) >= 0;) last = next;
    fputs("flushed\n", fdopen(last, "w"));
}

static void *read_for_ever(void *stream) {
    fgetc(stream);
    return NULL;
}

static void leave_a_reader(void) {
    int pipe_fds[2];
    assert(!pipe(pipe_fds));
    FILE *stream = fdopen(pipe_fds[0], "r");
    assert(!pthread_create(&(pthread_t){0}, NULL, read_for_ever, stream));
    while (!ftrylockfile(stream)) funlockfile(stream), usleep(1000);
    fputs("flushed\n", stdout);
}

/* Leaks ten blocks, because a stale register may keep one reachable. */
static void lose_some(void) {
    for (int i = 0; i < 10; i++) assert(malloc(1234));
}

static void *exit_now(void *unused) {
    (void)unused;
    exit(0);
}

static void *free_badly(void *unused) {
    block++, free(block);
    return unused;
}

static void *read_past_the_end(void *unused) { return block[48] ? unused : NULL; }

static void *search_and_collect(void *unused) {
    long (*search)(void) = dlsym(RTLD_DEFAULT, "jmalloc_check_leaks");
    long (*collect)(void) = dlsym(RTLD_DEFAULT, "jmalloc_gc_collect");
    lose_some();
    assert(search() >= 0 && collect() >= 0);
    return unused;
}

static void on_smallest_stack(void *(*body)(void *)) {
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    assert(!pthread_attr_setstacksize(&attributes, PTHREAD_STACK_MIN));
    assert(!pthread_create(&thread, &attributes, body, NULL) && !pthread_join(thread, NULL));
}

/* The alternate stack has a guard page, and 5 KiB in addition to the kernel's signal frame. */
static void exit_on_signal_stack(void) {
    size_t page = getpagesize(), size = getauxval(AT_MINSIGSTKSZ) + 5 * 1024;
    char *guard = mmap(NULL, page + size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert(!mprotect(guard, page, PROT_NONE));
    assert(!sigaltstack(&(stack_t){.ss_sp = guard + page, .ss_size = size}, NULL));
    assert(!sigaction(SIGUSR1, &(struct sigaction){.sa_handler = _exit, .sa_flags = SA_ONSTACK}, NULL));
    raise(SIGUSR1);
}

static void *enter_and_unload(void *path) {
    void *plugin = dlopen(path, RTLD_NOW);
    ((void (*)(void))dlsym(plugin, "enter"))();
    assert(dlclose(plugin) == 0);
    return NULL;
}

int main(int argc, char **argv) {
    assert(argc > 1);
    alarm(30);
    free(malloc(1));
    if (!strcmp(argv[1], "destructor")) block = malloc(40);
    if (!strcmp(argv[1], "exit_in_destructor")) block = malloc(40), exits_again = 1;
    if (!strcmp(argv[1], "quick_exit")) block = malloc(40), at_quick_exit(overrun_at_last), quick_exit(0);
    if (!strcmp(argv[1], "reader")) block = malloc(40), leave_a_reader();
    if (!strcmp(argv[1], "all_open")) block = malloc(48), use_up_descriptors(256);
    if (!strcmp(argv[1], "all_open_overrun")) block = malloc(40), use_up_descriptors(256);
    if (!strcmp(argv[1], "all_open_bad_free")) use_up_descriptors(256), block = malloc(40), free_badly(NULL);
    if (!strcmp(argv[1], "none_allowed")) use_up_descriptors(0);
    if (!strcmp(argv[1], "small_exit")) block = malloc(40), on_smallest_stack(exit_now);
    if (!strcmp(argv[1], "small_bad_free")) block = malloc(40), on_smallest_stack(free_badly);
    if (!strcmp(argv[1], "small_read")) block = malloc(48), on_smallest_stack(read_past_the_end);
    if (!strcmp(argv[1], "small_search")) on_smallest_stack(search_and_collect);
    if (!strcmp(argv[1], "signal_stack")) block = malloc(40), block[40] = 1, lose_some(), exit_on_signal_stack();
    if (!strcmp(argv[1], "descriptors")) reopen_stdin();
    if (!strcmp(argv[1], "wait")) puts("waiting"), fflush(stdout), getchar();
    if (!strcmp(argv[1], "raw_exit")) syscall(SYS_exit, 0);
    if (!strcmp(argv[1], "last_thread")) atexit(use_much_stack), pthread_exit(NULL);
    if (!strcmp(argv[1], "unload")) {
        pthread_t thread;
        assert(!pthread_create(&thread, NULL, enter_and_unload, argv[2]) && !pthread_join(thread, NULL));
        if (fork() == 0) _exit(0);
        int status;
        assert(wait(&status) > 0 && status == 0);
    }
}
