/* Usage: soak [SECONDS [hooks | collector | failures]]

   Each iteration runs rounds of 1 to 256 threads against the shadow model. The threads free each other's
   blocks, delegate work to new threads, and fork. The test fails unless RSS stabilizes. scripts/stress.sh
   runs it in every mode. */
#include "workloads/shadow.h"
#include <time.h>

enum { MAX_THREADS = 256, STEPS_PER_ROUND = 2048, STEPS_IN_CHILD = 100, STACK_SIZE = 256 << 10 };
enum { MIN_ITERATIONS = 8, MAX_ITERATIONS = 1 << 20, MAX_EXTENSIONS = 4, PRINTED_INTERVALS = 8 };
/* A series is stable if some value in the last quarter of the iterations is at most 17/16 of the second
   quarter's median plus TOLERANCE_MIB. Transient peaks pass this test; steady growth fails it. */
enum { TOLERANCE_MIB = 8 };

static long total_threads, total_forks, hooked_blocks, hook_calls;
static long iterations, resident_mib[MAX_ITERATIONS], floor_mib[MAX_ITERATIONS], mapped_mib[MAX_ITERATIONS];

struct worker {
    pthread_t thread;
    uint64_t random;
    long steps;
    /* Whether the worker forks, and whether a new thread runs the second half of its steps. */
    bool forks, delegates;
};

/* These keep all workers of a round alive concurrently. */
static pthread_barrier_t all_started, all_done;

static void start_worker(pthread_t *thread, void *(*body)(void *), struct worker *worker) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_SIZE);
    for (int error; (error = pthread_create(thread, &attributes, body, worker));) {
        CHECK_MSG(model.may_fail && error == EAGAIN, "(%d)", error);
        add_atomic(&total_failures, 1);
        free_slots(random_below(&worker->random, model.slots), 16, &worker->random);
    }
    add_atomic(&total_threads, 1);
}

static void *run_half_of_steps(void *argument) {
    struct worker *worker = argument;
    run_steps(&worker->random, worker->steps / 2, 60);
    return NULL;
}

static void delegate_steps(struct worker *worker) {
    pthread_t thread;
    start_worker(&thread, run_half_of_steps, worker);
    join_thread(thread);
}

/* The child continues with the inherited blocks, on two threads. */
static void fork_and_wait(struct worker *worker) {
    pid_t pid = fork();
    if (pid == 0) {
        start_watchdog();
        worker->steps = STEPS_IN_CHILD;
        run_half_of_steps(worker), delegate_steps(worker);
        CHECK(library.verify_heap() == 0);
        _exit(0);
    }
    int status = wait_for_child(pid);
    CHECK_MSG(status == 0, "(a child's wait status is %d)", status);
    add_atomic(&total_forks, 1);
}

static void *run_worker(void *argument) {
    struct worker *worker = argument;
    pthread_barrier_wait(&all_started);
    run_half_of_steps(worker);
    if (worker->forks) fork_and_wait(worker);
    if (worker->delegates) delegate_steps(worker);
    else run_half_of_steps(worker);
    pthread_barrier_wait(&all_done);
    return NULL;
}

static void run_round(int threads, bool forks, uint64_t *random) {
    static struct worker workers[MAX_THREADS];
    start_watchdog();
    pthread_barrier_init(&all_started, NULL, threads), pthread_barrier_init(&all_done, NULL, threads);
    for (int i = 0; i < threads; i++) {
        workers[i] = (struct worker){.random = random_below(random, UINT64_MAX),
                                     .steps = STEPS_PER_ROUND / threads + 16,
                                     .forks = forks && i == threads / 2,
                                     .delegates = is_one_in(random, 8)};
        if (i > 0) start_worker(&workers[i].thread, run_worker, &workers[i]);
    }
    run_worker(&workers[0]);
    for (int i = 1; i < threads; i++) join_thread(workers[i].thread);
    pthread_barrier_destroy(&all_started), pthread_barrier_destroy(&all_done);
}

/* Returns the RSS in MiB after every block is freed and the heap is trimmed, which varies far less than total
   RSS. A child measures it, so that the parent's heap keeps ageing. */
static long measure_floor(uint64_t random) {
    static long *shared;
    if (!shared) shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pid_t pid = fork();
    if (pid == 0) {
        start_watchdog();
        free_slots(0, model.slots, &random);
        if (model.gc_one_in) CHECK(FIND_EXPORT(jmalloc_gc_collect)() >= 0);
        malloc_trim(0);
        *shared = get_rss_mib();
        _exit(0);
    }
    CHECK(wait_for_child(pid) == 0);
    return *shared;
}

/* Frees half of the slots, then runs one round at each thread count. Up to two of the rounds fork. */
static void run_iteration(uint64_t *random) {
    free_slots(random_below(random, model.slots / 2), model.slots / 2, random);
    int fork_mask = 1 << random_below(random, 9) | 1 << iterations % 9;
    for (int threads = 1; threads <= MAX_THREADS; threads *= 2) run_round(threads, threads & fork_mask, random);
    check_heap();
    CHECK(iterations < MAX_ITERATIONS);
    resident_mib[iterations] = get_rss_mib(), mapped_mib[iterations] = read_status_mib("VmSize:");
    floor_mib[iterations++] = measure_floor(*random);
}

static int compare_longs(const void *a, const void *b) { return *(const long *)a - *(const long *)b; }

/* Splits `series` into `interval_count` equal intervals, and returns the lower median of one. */
static long get_median(const long *series, int interval, int interval_count) {
    static long sorted[MAX_ITERATIONS];
    long first = iterations * interval / interval_count, count = iterations * (interval + 1) / interval_count - first;
    qsort(memcpy(sorted, series + first, count * sizeof *series), count, sizeof *series, compare_longs);
    return sorted[(count - 1) / 2];
}

static bool is_stable(const long *series) {
    long before = get_median(series, 1, 4);
    for (long iteration = iterations * 3 / 4; iteration < iterations; iteration++)
        if (series[iteration] <= before + before / 16 + TOLERANCE_MIB) return true;
    return false;
}

static void print_series(const char *label, const long *series) {
    char line[256];
    int length = 0;
    for (int interval = 0; interval < PRINTED_INTERVALS; interval++)
        length +=
            snprintf(line + length, sizeof line - length, " %ld", get_median(series, interval, PRINTED_INTERVALS));
    print_message("%s MiB%s\n", label, line);
}

static void on_allocate(void *block, size_t size, void *context) {
    (void)block, (void)size, (void)context;
    add_atomic(&hooked_blocks, 1), add_atomic(&hook_calls, 1);
}

static void on_free(void *block, void *context) {
    (void)block, (void)context;
    add_atomic(&hooked_blocks, -1), add_atomic(&hook_calls, 1);
}

static void install_hooks(void) {
    static const jmalloc_hooks hooks = {.on_allocate = on_allocate, .on_free = on_free};
    CHECK(FIND_EXPORT(jmalloc_install_hooks)(&hooks) == 0);
}

static double get_time_seconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

int main(int argc, char **argv) {
    double deadline = get_time_seconds() + (argc > 1 ? atof(argv[1]) : 0);
    const char *option = argc > 2 ? argv[2] : "";
    model = (__typeof__(model)){.slots = 4096,
                                .typical_size_log2 = 13,
                                .large_size_log2 = 21,
                                .large_one_in = 100,
                                .huge_one_in = 20000,
                                .max_windows = 8,
                                .trim_one_in = 500000,
                                .gc_one_in = strcmp(option, "collector") == 0 ? 2 : 0,
                                .may_fail = strcmp(option, "failures") == 0};
    init_model();
    if (strcmp(option, "hooks") == 0) install_hooks();
    uint64_t random = get_env_number("TEST_SEED", 1);
    while (iterations < MIN_ITERATIONS || get_time_seconds() < deadline) run_iteration(&random);
    /* Caches and quarantines take time to fill, so extend the run before concluding that growth is unbounded. */
    for (int i = 0; i < MAX_EXTENSIONS && !(is_stable(resident_mib) && is_stable(floor_mib)); i++)
        for (long remaining = min_size(iterations, 256); remaining > 0; remaining--) run_iteration(&random);
    free_slots(0, model.slots, &random);
    check_heap();
    print_series("resident", resident_mib), print_series("floor", floor_mib), print_series("mapped", mapped_mib);
    if (hook_calls) print_message("hook calls: %ld, with %ld blocks still live\n", hook_calls, hooked_blocks);
    print_message("%ld calls, %ld threads, %ld forks, %ld failed allocations\n", total_calls, total_threads,
                  total_forks, total_failures);
    CHECK(is_stable(resident_mib) && is_stable(floor_mib));
    /* The C library keeps a block with each stack that it caches. */
    CHECK(0 <= hooked_blocks && hooked_blocks <= 2 * MAX_THREADS);
}
