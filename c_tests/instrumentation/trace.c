/* JMALLOC_TRACE writes one line for each call, with its original arguments, to any output destination. */
#include "test.h"

static const char *const TRACE[] = {"JMALLOC_TRACE=1", NULL};

/* Calls each allocation function, and prints the expected trace lines to stdout. */
static void call_each_function(void) {
    int thread_id = gettid();
#define EXPECT(format, ...) print_message("[%d] " format "\n", thread_id, ##__VA_ARGS__)
    void *a = malloc(32), *b = calloc(3, 5), *c;
    EXPECT("malloc(32) = %p", a);
    EXPECT("calloc(3, 5) = %p", b);
    memset(a, 7, 32);
    uintptr_t old = (uintptr_t)a;
    a = realloc(a, 5000);
    EXPECT("realloc(%#lx, 5000) = %p", old, a);
    CHECK(((char *)a)[31] == 7);
    c = reallocarray(NULL, 2, 9);
    EXPECT("reallocarray(NULL, 2, 9) = %p", c);
    EXPECT("realloc(%p, 0) = NULL", c);
    CHECK(realloc(c, 0) == NULL);
    CHECK(posix_memalign(&c, 64, 10) == 0);
    EXPECT("posix_memalign(64, 10) = %p", c);
    CHECK(posix_memalign(&c, 3, 10) == EINVAL);
    EXPECT("posix_memalign(3, 10) = NULL");
    EXPECT("aligned_alloc(128, 256) = %p", aligned_alloc(128, 256));
    EXPECT("memalign(48, 1) = %p", memalign(48, 1));
    EXPECT("valloc(1) = %p", valloc(1));
    EXPECT("pvalloc(1) = %p", pvalloc(1));
    CHECK_ENOMEM(malloc(IMPOSSIBLE_SIZE));
    EXPECT("malloc(%zu) = NULL", IMPOSSIBLE_SIZE);
    EXPECT("free(%p)", b);
    errno = EDOM;
    free(b);
    CHECK(errno == EDOM);
    free(opaque(NULL));
    EXPECT("free(NULL)");
}

/* Closes stderr and every higher fd, and then reuses their numbers, as a daemon does. */
static void reuse_fds(void) {
    free(malloc(11));
    closefrom(STDERR_FILENO);
    for (int i = 0; i < 300; i++) CHECK(open("own", O_WRONLY | O_CREAT, 0600) >= 0);
    free(malloc(22));
}

static void fork_child(void) {
    free(malloc(11));
    pid_t child = fork();
    if (child == 0) _exit(!malloc(22));
    CHECK(wait_for_child(child) == 0);
    print_message("trace.%d", child);
}

static void trace_to_closed_pipe(void *command) {
    int pipe_fds[2];
    CHECK(pipe(pipe_fds) == 0 && close(pipe_fds[0]) == 0 && dup2(pipe_fds[1], STDERR_FILENO) >= 0);
    exec_command(command);
}

static void free_twice(void) {
    void *block = malloc(11);
    free(block);
    free(opaque(block));
}

int main(int argc, char **argv) {
    if (argc > 1) {
        if (!strcmp(argv[1], "kinds")) call_each_function();
        if (!strcmp(argv[1], "daemon")) reuse_fds();
        if (!strcmp(argv[1], "fork")) fork_child();
        if (!strcmp(argv[1], "crash")) free_twice();
        return 0;
    }
    char text[TEXT_CAPACITY];
    struct child child = run_self("kinds", TRACE);
    CHECK_CHILD(child, !strcmp(child.out, child.err));
    child = run_self("kinds", STRING_LIST("JMALLOC_TRACE=1", "JMALLOC_BACKEND=system"));
    CHECK_CHILD(child, !strcmp(child.out, child.err));

    run_self("daemon", STRING_LIST("JMALLOC_TRACE=1", "JMALLOC_OUTPUT=daemon"));
    read_file("daemon", text);
    CHECK(contains(text, "malloc(11)") && contains(text, "malloc(22)"));
    run_self("daemon", TRACE);
    read_file("own", text);
    CHECK_MSG(!*text, "the program's file contains %s", text);

    child = run_self("fork", STRING_LIST("JMALLOC_TRACE=1", "JMALLOC_OUTPUT=trace.%p"));
    read_file(child.out, text);
    CHECK(contains(text, "malloc(22)") && !contains(text, "malloc(11)"));

    child = run_forked(exec_command, &(struct command){"/proc/self/exe", "crash", TRACE});
    CHECK_CHILD(child, WTERMSIG(child.status) == SIGABRT && count_occurrences(child.err, "] free(0x") == 2);

    child = run_forked(trace_to_closed_pipe, &(struct command){"/proc/self/exe", "kinds", TRACE});
    CHECK_CHILD(child, child.status == 0);

    child = run_self("kinds", STRING_LIST("JMALLOC_TRACE=1", "JMALLOC_OUTPUT=/dev/full"));
    CHECK_CHILD(child, count_occurrences(child.err, "No space left") == 1 && count_occurrences(child.err, "\n") == 2);
}
