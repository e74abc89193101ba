/* Injects failures into the library's memory system calls. In each mode and for every N, it fails only the
   Nth call, and then every call from the Nth on. Each allocation must return NULL or a valid block, the heap
   must stay consistent, the tools must report no false positive, and allocation must succeed again once the
   failures stop.

   This process intercepts its children's system calls with seccomp user notification. Only the dynamic
   loader's calls are exempt, so thread creation fails too. A longer workload then runs with random failures.
   Modes other than the default test every QUICK_STRIDE-th N, unless TEST_SEED is set. */
#include "workloads/shadow.h"
#include <spawn.h>
#include <sys/ioctl.h>

enum { STEPS = 12, LONG_STEPS = 250, QUICK_STRIDE = 11, BUG_BLOCK_SIZE = 4321, MADV_GUARD = 102 };
/* In each run of the longer workload, one call in this many fails. */
static const unsigned FAILURE_PERIODS[] = {2, 8, 64};

/* ---- The child ---- */

/* Makes a no-op system call, which tells the supervisor to pause or resume fault injection. */
static void toggle_faults(void) { munmap(NULL, 0); }

static long steps;

static void *run_workload_steps(void *random) {
    run_steps(random, steps, 40);
    return NULL;
}

static void run_steps_in_child(uint64_t *random) {
    pid_t pid = fork();
    if (pid == 0) {
        start_watchdog(), run_workload_steps(random), check_heap();
        _exit(0);
    }
    CHECK(wait_for_child(pid) == 0);
}

/* pthread_create fails if the C library cannot allocate for the new thread. */
static void run_steps_on_thread(uint64_t *random) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, run_workload_steps, random) == 0) join_thread(thread);
    else total_failures++;
}

/* Creates, grows and shrinks a directly mapped block, so that every seed covers those paths. */
static void resize_mapped_block(uint64_t *random) {
    struct shadow *shadow = &shadows[0];
    free_slots(0, 1, random);
    static const size_t SIZES[] = {33 * MIB, 70 * MIB, 2 * MIB};
    for (size_t i = 0; i < ARRAY_LENGTH(SIZES); i++) {
        size_t size = SIZES[i];
        uint8_t *block = realloc(shadow->block, size);
        if (!block) return record_failure(size);
        shadow->block = block, shadow->requested = size;
        check_contents(shadow, min_size(size, shadow->size));
        fill_block(shadow, size, random);
    }
}

/* Leaks a block, and overruns it under JMALLOC_CHECK. It runs on its own thread so that no live stack holds
   the pointer. */
static void *inject_bug(void *unused) {
    char *block = malloc(opaque_size(BUG_BLOCK_SIZE));
    CHECK(block);
    if (getenv("JMALLOC_CHECK")) ((char *)opaque(block))[BUG_BLOCK_SIZE] = 0;
    return unused;
}

static void run_workload(const char *option) {
    bool uses_collector = strcmp(option, "collector") == 0;
    steps = get_env_number("TEST_STEPS", STEPS);
    model = (__typeof__(model)){.slots = steps * 2 / 3,
                                .typical_size_log2 = 14,
                                .large_size_log2 = 22,
                                .large_one_in = 3,
                                .huge_one_in = 200,
                                .max_windows = 4,
                                .trim_one_in = 100,
                                .gc_one_in = uses_collector ? 2 : 0,
                                .may_fail = true};
    init_model();
    /* Use the process's counts: a thread that fails to get a heap has none, and only one thread runs at a
       time. */
    library.counts = find_export("jmalloc_process_counts");
    uint64_t random = get_env_number("TEST_SEED", 1);
    run_workload_steps(&random), resize_mapped_block(&random), check_heap();
    run_steps_on_thread(&random), run_steps_in_child(&random);
    if (uses_collector) FIND_EXPORT(jmalloc_gc_collect)();
    malloc_trim(0), run_workload_steps(&random), check_heap();

    toggle_faults();
    model.may_fail = false;
    run_workload_steps(&random), check_heap();
    if (getenv("JMALLOC_LEAKS") || getenv("JMALLOC_CHECK")) run_thread(inject_bug, NULL);
    toggle_faults();

    free_slots(0, model.slots, &random), check_heap();
    print_message("failed %ld\n", total_failures);
}

/* ---- The supervisor ---- */

#define MEMORY_CALLS(X) \
    X(mmap) X(munmap) X(mremap) X(madvise) X(mprotect) X(mincore) \
    X(memfd_create) X(ftruncate) X(pwritev) X(process_vm_readv)
#define SYSCALL_ENTRY(name) {#name, SYS_##name, 0},
#define NOTIFY(name) ON_SYSCALL(name, SECCOMP_RET_USER_NOTIF),

static struct {
    const char *name;
    int number;
    long injected;
} syscalls[] = {MEMORY_CALLS(SYSCALL_ENTRY)};

static const struct mode {
    const char *name, *variables[3];
    /* Text that the report of the injected bug must contain. */
    const char *expected_report;
    /* If true, the supervisor emulates a kernel without guard regions. */
    bool is_old_kernel;
} MODES[] = {
    {.name = "default"},
    {.name = "collector"},
    {.name = "stats and limit", {"JMALLOC_STATS=1", "JMALLOC_LIMIT=4G"}},
    {.name = "system and limit", {"JMALLOC_BACKEND=system", "JMALLOC_LIMIT=4G"}},
    {.name = "trace", {"JMALLOC_TRACE=1", "JMALLOC_OUTPUT=/dev/null"}},
    {.name = "sample", {"JMALLOC_PROFILE=profile"}},
    {.name = "record", {"JMALLOC_PROFILE=profile", "JMALLOC_PROFILE_INTERVAL=0"}},
    {.name = "run", {"JMALLOC_RUN=."}},
    {.name = "leaks", {"JMALLOC_LEAKS=1"}, .expected_report = "has lost 4321 bytes in 1 block\n"},
    {.name = "check", {"JMALLOC_CHECK=1"}, .expected_report = "offset 4321 of a block of 4321 bytes"},
    {.name = "guard", {"JMALLOC_CHECK=guard"}, .expected_report = "offset 4321 of a block of 4321 bytes"},
    {.name = "guard by mprotect",
     {"JMALLOC_CHECK=guard"},
     .expected_report = "offset 4321 of a block of 4321 bytes",
     true},
};

/* The current run. Calls are numbered from 1. Of those from `first` to `last`, one in `failure_period` fails. */
static struct trial {
    const struct mode *mode;
    long first, last, calls;
    unsigned failure_period;
    uint64_t random;
    bool has_executed, is_paused;
    uintptr_t loader_start, loader_end;
} trial;
static pthread_mutex_t trial_lock = PTHREAD_MUTEX_INITIALIZER;

static void find_loader(pid_t pid) {
    char path[64], line[PATH_MAX + 128];
    snprintf(path, sizeof path, "/proc/%d/maps", pid);
    FILE *maps = fopen(path, "re");
    if (!maps) return;
    for (uintptr_t start; fgets(line, sizeof line, maps);)
        if (contains(line, "/ld-linux") && sscanf(line, "%lx-%lx", &start, &trial.loader_end) == 2 &&
            !trial.loader_start)
            trial.loader_start = start;
    fclose(maps);
}

/* Returns the errno to inject into the call, or 0 to let it proceed. */
static int choose_error(const struct seccomp_notif *request) {
    const struct seccomp_data *call = &request->data;
    trial.has_executed |= call->nr == SYS_execve;
    if (!trial.has_executed || call->nr == SYS_execve) return 0;
    if (!trial.loader_start) find_loader(request->pid);
    if (trial.loader_start <= call->instruction_pointer && call->instruction_pointer < trial.loader_end) return 0;
    if (call->nr == SYS_munmap && call->args[0] == 0) return trial.is_paused ^= true, 0;
    if (trial.mode->is_old_kernel && call->nr == SYS_madvise && call->args[2] == MADV_GUARD) return EINVAL;
    if (trial.is_paused || ++trial.calls < trial.first || trial.calls > trial.last) return 0;
    if (!is_one_in(&trial.random, trial.failure_period)) return 0;
    for (size_t i = 0; i < ARRAY_LENGTH(syscalls); i++) syscalls[i].injected += syscalls[i].number == call->nr;
    return ENOMEM;
}

static int listener_fd;
static sem_t is_listening;
static pid_t launcher_tid;

static void *handle_notifications(void *unused) {
    sem_wait(&is_listening);
    /* Requests SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP, which speeds up the context switches if the kernel has it. */
    ioctl(listener_fd, _IOW('!', 4, uint64_t), 1);
    for (;;) {
        struct seccomp_notif request = {0};
        if (ioctl(listener_fd, SECCOMP_IOCTL_NOTIF_RECV, &request) != 0) continue;
        struct seccomp_notif_resp response = {.id = request.id};
        if ((pid_t)request.pid != launcher_tid) {
            pthread_mutex_lock(&trial_lock);
            response.error = -choose_error(&request);
            pthread_mutex_unlock(&trial_lock);
        }
        response.flags = response.error ? 0 : SECCOMP_USER_NOTIF_FLAG_CONTINUE;
        ioctl(listener_fd, SECCOMP_IOCTL_NOTIF_SEND, &response);
    }
    return unused;
}

/* The filter applies to the calling thread and its children, but not to the notification thread. */
static void start_supervisor(void) {
    struct sock_filter rules[] = {LOAD_SYSCALL_NUMBER,
                                  MEMORY_CALLS(NOTIFY) NOTIFY(execve) RETURN_ACTION(SECCOMP_RET_ALLOW)};
    sem_init(&is_listening, 0, 0);
    start_thread(handle_notifications, NULL);
    launcher_tid = gettid();
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    listener_fd = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER,
                          &(struct sock_fprog){ARRAY_LENGTH(rules), rules});
    if (listener_fd < 0) skip_test("this kernel has no seccomp user notification");
    sem_post(&is_listening);
}

/* Returns true if the child reported the injected bug and nothing else. The leak checker may instead report
   that its scan is incomplete. */
static bool has_expected_reports(const struct child *child, const char *expected_report) {
    int reports = count_occurrences(child->err, "has lost") + count_occurrences(child->err, " at 0x");
    if (!expected_report || !contains(child->err, expected_report))
        return child->status == 0 && reports == 0 &&
               (!expected_report || (contains(expected_report, "lost") && contains(child->err, "cannot see")));
    return reports == 1 &&
           (contains(expected_report, "lost") ? child->status == 0 : WTERMSIG(child->status) == SIGABRT);
}

static long runs;

/* Runs the workload in a child. Returns true if the child made at least `first` system calls. */
static bool run_trial(const struct mode *mode, long first, long last, unsigned failure_period) {
    start_watchdog();
    pthread_mutex_lock(&trial_lock);
    trial =
        (struct trial){mode, first, last, .failure_period = failure_period, .random = get_env_number("TEST_SEED", 1)};
    pthread_mutex_unlock(&trial_lock);
    struct child child = run_forked(exec_command, &(struct command){"/proc/self/exe", mode->name, mode->variables});
    bool passed = contains(child.out, "failed ") && has_expected_reports(&child, mode->expected_report) &&
                  (first != last || parse_number_after(child.out, "failed ") <= 1);
    if (!passed)
        print_message("in mode %s, with 1 in %u of calls %ld to %ld failing:\n", mode->name, failure_period, first,
                      last);
    CHECK_CHILD(child, passed);
    total_failures += parse_number_after(child.out, "failed "), runs++;
    return trial.calls >= first;
}

static void test_mode(const struct mode *mode) {
    long first = 1, stride = mode == MODES || getenv("TEST_SEED") ? 1 : QUICK_STRIDE;
    unsetenv("TEST_STEPS");
    while (run_trial(mode, first, first, 1) && run_trial(mode, first, LONG_MAX, 1)) first += stride;
    CHECK_MSG(first > 1, "(no call was seen in mode %s)", mode->name);
    char text[16];
    snprintf(text, sizeof text, "%d", LONG_STEPS), setenv("TEST_STEPS", text, 1);
    for (size_t i = 0; i < ARRAY_LENGTH(FAILURE_PERIODS); i++) CHECK(run_trial(mode, 1, LONG_MAX, FAILURE_PERIODS[i]));
}

int main(int argc, char **argv) {
    if (argc > 1) return run_workload(argv[1]), 0;
    /* A copy of the library has no jmalloc command next to it, so reports skip symbolization, which would
       dominate the run time. */
    char library_copy[PATH_MAX];
    int copy_fd = open("library.so", O_WRONLY | O_CREAT | O_CLOEXEC, 0755);
    copy_file(getenv("TEST_LIBRARY"), copy_fd);
    CHECK(close(copy_fd) == 0 && realpath("library.so", library_copy));
    setenv("TEST_LIBRARY", library_copy, 1), setenv("LD_PRELOAD", library_copy, 1);
    start_supervisor();
    for (size_t i = 0; i < ARRAY_LENGTH(MODES); i++) test_mode(&MODES[i]);
    long injected = 0;
    for (size_t i = 0; i < ARRAY_LENGTH(syscalls); i++) {
        print_message("%s: %ld faults\n", syscalls[i].name, syscalls[i].injected);
        injected += syscalls[i].injected;
    }
    print_message("%ld faults in %ld runs; %ld calls returned NULL\n", injected, runs, total_failures);
    CHECK(total_failures > 0);
}
