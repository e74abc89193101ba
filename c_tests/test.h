/* Helpers shared by the C and C++ tests. Including this header also starts a watchdog and asserts that malloc
   resolves to the library under test. The assertions and print_message never allocate. */
#pragma once
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <malloc.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define GIB ((size_t)1 << 30)
#define IMPOSSIBLE_SIZE ((size_t)1 << 60)
#define ARRAY_LENGTH(array) (sizeof(array) / sizeof *(array))

enum { WATCHDOG_SECONDS = 60, EXIT_SKIPPED = 77, TEXT_CAPACITY = 16384 };

/* ---- Assertions. They print to stdout, because many tests examine stderr. ---- */

__attribute__((format(printf, 1, 2))) static inline void print_message(const char *format, ...) {
    char text[4096];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    (void)!write(STDOUT_FILENO, text, strlen(text));
}

/* Exits with status 1 if `condition` is false. CHECK_MSG appends a printf-style message. */
#define CHECK_MSG(condition, format, ...)                                                               \
    do {                                                                                                \
        if (condition) break;                                                                           \
        print_message("%s:%d: check failed: %s " format "\n", __FILE__, __LINE__, #condition, ##__VA_ARGS__); \
        _exit(1);                                                                                       \
    } while (0)
#define CHECK(condition) CHECK_MSG(condition, "")

/* Asserts that `call` returns NULL and sets errno to ENOMEM. */
#define CHECK_ENOMEM(call)                                                                              \
    do {                                                                                                \
        errno = 0;                                                                                      \
        CHECK((call) == NULL && errno == ENOMEM);                                                       \
    } while (0)

/* Prints `value`, and fails the test if it exceeds `limit`. */
static inline void check_at_most(const char *label, long value, long limit) {
    print_message("%ld %s (limit %ld)\n", value, label, limit);
    if (value > limit) _exit(1);
}

/* Exits with the status that makes the runner report the test as skipped, with `reason`. */
static inline void skip_test(const char *reason) {
    print_message("%s\n", reason);
    _exit(EXIT_SKIPPED);
}

/* SIGALRM terminates a process that hangs. fork clears the alarm, so a child must call this again. */
static inline void start_watchdog(void) { alarm(WATCHDOG_SECONDS); }

/* ---- The library under test ---- */

static inline bool is_library_address(void *address) {
    const char *library = getenv("TEST_LIBRARY");
    Dl_info info;
    struct stat expected, actual;
    return library && address && dladdr(address, &info) && stat(library, &expected) == 0 &&
           stat(info.dli_fname, &actual) == 0 && expected.st_dev == actual.st_dev &&
           expected.st_ino == actual.st_ino;
}

__attribute__((constructor)) static void start_test(void) {
    start_watchdog();
    CHECK_MSG(is_library_address(dlsym(RTLD_DEFAULT, "malloc")), "(TEST_LIBRARY is not loaded)");
}

/* Returns the address of the symbol `name`, which the library under test must export. */
static inline void *find_export(const char *name) {
    void *address = dlsym(RTLD_DEFAULT, name);
    CHECK_MSG(is_library_address(address), "for %s", name);
    return address;
}

/* Like find_export, but returns a typed pointer to a function declared in jmalloc.h. */
#define FIND_EXPORT(name) ((__typeof__(&name))find_export(#name))

/* ---- Sizes and contents ---- */

/* Sizes within each of the allocator's size tiers, and on both sides of each tier boundary. */
static const size_t TIER_SIZES[] = {16,        48,        256,           KIB, KIB + 1, 4 * KIB,
                                    20000,     256 * KIB, 256 * KIB + 1, MIB, 5 * MIB, 32 * MIB - 1,
                                    32 * MIB,  100 * MIB};

/* Returns `size` + 1 below 2 KiB, and about an eighth more than `size` from there on. */
static inline size_t get_next_size(size_t size) { return size + 1 + (size < 2 * KIB ? 0 : size / 8); }

static inline size_t min_size(size_t a, size_t b) { return a < b ? a : b; }
static inline size_t get_page_size(void) { return sysconf(_SC_PAGESIZE); }
static inline bool is_aligned(void *block, size_t alignment) {
    return block && (uintptr_t)block % alignment == 0;
}

/* Optimization barriers. Without them the compiler rejects or removes deliberate misuse. */
static inline void *opaque(void *pointer) {
    __asm__ volatile("" : "+r"(pointer));
    return pointer;
}
static inline size_t opaque_size(size_t size) { return (size_t)opaque((void *)size); }

/* Allocates `size` bytes and fills them with a non-zero value, so that every page is resident. */
static inline void *allocate_dirty(size_t size) {
    void *block = malloc(size);
    CHECK_MSG(block, "for %zu bytes", size);
    return memset(block, 0xa5, size);
}

static inline void allocate_all(void **blocks, size_t count, size_t size) {
    for (size_t i = 0; i < count; i++) blocks[i] = allocate_dirty(size);
}

static inline void free_all(void **blocks, size_t count) {
    for (size_t i = 0; i < count; i++) free(blocks[i]);
}

/* Allocates and frees one block in each tier. */
static inline void exercise_all_tiers(void) {
    for (size_t i = 0; i < ARRAY_LENGTH(TIER_SIZES); i++) {
        char *block = (char *)malloc(TIER_SIZES[i]);
        CHECK_MSG(block, "for %zu bytes", TIER_SIZES[i]);
        block[0] = block[TIER_SIZES[i] - 1] = 1;
        free(block);
    }
}

/* Pushes `block` onto an intrusive list, which is linked through each block's first word. */
static inline void push_block(void **list, void *block) {
    *(void **)block = *list;
    *list = block;
}

static inline void free_block_list(void *list) {
    while (list) {
        void *next = *(void **)list;
        free(list);
        list = next;
    }
}

static inline bool is_zero(void *block, size_t size) {
    const char *bytes = (const char *)block;
    return bytes && (size == 0 || (bytes[0] == 0 && memcmp(bytes, bytes + 1, size - 1) == 0));
}

/* The pattern depends on the offset, so that shifted or swapped pages do not match it. */
static inline uint8_t get_pattern_byte(size_t offset, unsigned tag) {
    return (uint32_t)((offset + tag) * 0x9e3779b1u) >> 24;
}

static inline void fill_pattern(void *block, size_t size, unsigned tag) {
    for (size_t i = 0; i < size; i++) ((uint8_t *)block)[i] = get_pattern_byte(i, tag);
}

static inline bool matches_pattern(void *block, size_t size, unsigned tag) {
    for (size_t i = 0; i < size; i++)
        if (((uint8_t *)block)[i] != get_pattern_byte(i, tag)) return false;
    return true;
}

/* ---- Seeded random numbers (SplitMix64) ---- */

static inline uint64_t random_below(uint64_t *state, uint64_t bound) {
    uint64_t mixed = *state += 0x9e3779b97f4a7c15;
    mixed = (mixed ^ mixed >> 30) * 0xbf58476d1ce4e5b9;
    mixed = (mixed ^ mixed >> 27) * 0x94d049bb133111eb;
    return (mixed ^ mixed >> 31) % bound;
}

/* Returns a size from 1 to 2^max_log2 bytes, distributed roughly log-uniformly. */
static inline size_t random_size(uint64_t *state, unsigned max_log2) {
    size_t bound = (size_t)16 << random_below(state, max_log2 - 3);
    return 1 + random_below(state, bound);
}

/* ---- Text and files ---- */

static inline bool contains(const char *text, const char *substring) { return strstr(text, substring); }

static inline int count_occurrences(const char *text, const char *substring) {
    int count = 0;
    for (; (text = strstr(text, substring)); text++) count++;
    return count;
}

/* Parses the integer after the first `label` in `text`. Fails the test if `label` is absent. */
static inline long parse_number_after(const char *text, const char *label) {
    const char *found = strstr(text, label);
    CHECK_MSG(found, "for %s in:\n%s", label, text);
    return atol(found + strlen(label));
}

/* Returns true if `text` is exactly one line with the library's prefix. */
static inline bool is_single_diagnostic(const char *text) {
    return strstr(text, "jmalloc: ") == text && strchr(text, '\n') == text + strlen(text) - 1;
}

/* Reads `fd` from offset 0 into `text`, which has TEXT_CAPACITY bytes, and closes `fd`. */
static inline void read_and_close(int fd, char *text) {
    ssize_t length = pread(fd, text, TEXT_CAPACITY - 1, 0);
    CHECK(length >= 0);
    text[length] = '\0';
    close(fd);
}

static inline void read_file(const char *path, char *text) {
    int fd = open(path, O_RDONLY);
    CHECK_MSG(fd >= 0, "for %s", path);
    read_and_close(fd, text);
}

static inline void copy_file(const char *path, int output_fd) {
    int input_fd = open(path, O_RDONLY);
    CHECK_MSG(input_fd >= 0 && output_fd >= 0, "for %s", path);
    while (sendfile(output_fd, input_fd, NULL, GIB) > 0) {}
    close(input_fd);
}

/* ---- The process ---- */

static inline long read_status_mib(const char *field) {
    char text[TEXT_CAPACITY];
    read_file("/proc/self/status", text);
    return parse_number_after(text, field) / 1024;
}

static inline long get_rss_mib(void) { return read_status_mib("VmRSS:"); }
static inline long get_peak_rss_mib(void) { return read_status_mib("VmHWM:"); }

/* Waits up to one second for RSS to fall to `limit_mib`, and returns the RSS. */
static inline long wait_for_rss_mib(long limit_mib) {
    for (int i = 0; i < 10 && get_rss_mib() > limit_mib; i++) usleep(100000);
    return get_rss_mib();
}

static inline long get_in_use_bytes(void) {
    struct mallinfo2 info = mallinfo2();
    return info.uordblks + info.hblkhd;
}

/* Runs `function` before any constructor, the library's included. It may take argc and argv. */
#define RUN_BEFORE_CONSTRUCTORS(function) \
    __attribute__((used, section(".preinit_array"))) static __typeof__(&function) preinit = function

static inline void limit_address_space(size_t bytes) {
    struct rlimit limit = {bytes, bytes};
    CHECK(setrlimit(RLIMIT_AS, &limit) == 0 && getrlimit(RLIMIT_AS, &limit) == 0);
    if (limit.rlim_cur != bytes) skip_test("RLIMIT_AS has no effect in this environment");
}

#define LOAD_SYSCALL_NUMBER BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0)
#define RETURN_ACTION(action) BPF_STMT(BPF_RET | BPF_K, action)
#define ON_SYSCALL(name, action) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##name, 0, 1), RETURN_ACTION(action)

static inline void install_seccomp_filter(struct sock_filter *rules, unsigned short count) {
    struct sock_fprog filter = {count, rules};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter))
        skip_test("cannot install a seccomp filter");
}

/* Stores the path of the test's shared object, NAME.plugin, in PATH_MAX bytes. */
static inline char *get_plugin_path(char *path) {
    CHECK(realpath("/proc/self/exe", path));
    return strcat(path, ".plugin");
}

/* Returns an assignment of LD_PRELOAD with the library, and then the test's shared object. */
static inline const char *get_plugin_preload(void) {
    static char assignment[2 * PATH_MAX + 16];
    char path[PATH_MAX];
    snprintf(assignment, sizeof assignment, "LD_PRELOAD=%s:%s", getenv("TEST_LIBRARY"), get_plugin_path(path));
    return assignment;
}

static inline long count_page_faults(void) {
    struct rusage usage;
    CHECK(getrusage(RUSAGE_SELF, &usage) == 0);
    return usage.ru_minflt;
}

static inline void verify_heap_structures(void) { CHECK(((int (*)(void))find_export("jmalloc_verify_heap"))() == 0); }

/* ---- Threads and children ---- */

static inline pthread_t start_thread(void *(*body)(void *), void *argument) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, body, argument) == 0);
    return thread;
}

static inline void *join_thread(pthread_t thread) {
    void *result;
    CHECK(pthread_join(thread, &result) == 0);
    return result;
}

static inline void *run_thread(void *(*body)(void *), void *argument) {
    return join_thread(start_thread(body, argument));
}

static inline int wait_for_child(pid_t pid) {
    int status;
    CHECK(pid > 0 && waitpid(pid, &status, 0) == pid);
    return status;
}

struct child {
    pid_t pid;
    int status;
    char out[TEXT_CAPACITY], err[TEXT_CAPACITY];
};

#define CHECK_CHILD(child, condition)                                                                   \
    CHECK_MSG(condition, "\nwait status %d\nstdout: %s\nstderr: %s", (child).status, (child).out, (child).err)

/* Runs `body` in a forked child, and returns its wait status, stdout and stderr. */
static inline struct child run_forked(void (*body)(void *), void *argument) {
    struct child child;
    int out = memfd_create("out", MFD_CLOEXEC), err = memfd_create("err", MFD_CLOEXEC);
    CHECK(out >= 0 && err >= 0);
    if ((child.pid = fork()) == 0) {
        start_watchdog();
        dup2(out, STDOUT_FILENO);
        dup2(err, STDERR_FILENO);
        body(argument);
        _exit(0);
    }
    child.status = wait_for_child(child.pid);
    read_and_close(out, child.out);
    read_and_close(err, child.err);
    char *qemu_message = strstr(child.err, "qemu: uncaught target signal");
    if (qemu_message) *qemu_message = '\0';
    return child;
}

/* Executes `path` with `mode` as its argument, and returns only on failure. qemu-user passes exec to the host
   kernel, so under TEST_EMULATOR this executes the emulator instead. */
static inline int exec_program(const char *path, const char *mode) {
    const char *emulator = getenv("TEST_EMULATOR");
    if (!emulator) return execl(path, program_invocation_name, mode, (char *)NULL);
    char file[PATH_MAX];
    CHECK(realpath(path, file));
    if (getenv("LD_PRELOAD")) { /* It is meant for the emulated program, not for the emulator. */
        char assignment[3 * PATH_MAX];
        snprintf(assignment, sizeof assignment, "LD_PRELOAD=%s", getenv("LD_PRELOAD"));
        setenv("QEMU_SET_ENV", assignment, 1);
        unsetenv("LD_PRELOAD");
    }
    return execl(emulator, emulator, "-0", program_invocation_name, file, mode, (char *)NULL);
}

struct command {
    const char *program, *mode;
    const char *const *variables;
};

static inline void exec_command(void *argument) {
    struct command *command = (struct command *)argument;
    for (const char *const *variable = command->variables; variable && *variable; variable++)
        putenv((char *)*variable);
    CHECK(exec_program(command->program, command->mode) == 0);
}

/* Runs `path` with `mode` as its argument, and asserts that it exits with status 0. `variables` is a
   STRING_LIST of NAME=VALUE entries to add to the environment, or NULL. */
static inline struct child run_program(const char *path, const char *mode, const char *const *variables) {
    struct command command = {path, mode, variables};
    struct child child = run_forked(exec_command, &command);
    CHECK_CHILD(child, child.status == 0);
    return child;
}

static inline struct child run_self(const char *mode, const char *const *variables) {
    return run_program("/proc/self/exe", mode, variables);
}

/* A NULL-terminated array of strings. */
#define STRING_LIST(...) ((const char *const[]){__VA_ARGS__, NULL})
