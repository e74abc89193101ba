/* Usage: scale [full]

   Tests a 10 GiB heap, 100 million live blocks and 5,000 threads, and compares each with a run at a tenth of
   the size. Block contents must be preserved, and metadata and CPU time must scale linearly. Without `full`,
   the sizes are divided by 50 and CPU time is not checked. */
#include "test.h"
#include <jmalloc.h>

/* The maximum ratio of CPU time per unit between the larger and smaller runs. Quadratic behaviour gives 10. */
enum { MAX_TIME_RATIO = 4 };
/* RSS allowed on top of the per-unit bound, for fixed per-process costs. */
#define FIXED_OVERHEAD (8 * MIB)

/* Stored in a shared mapping, which the child writes. */
static struct measurements {
    /* RSS in excess of the live bytes: at the peak, and after everything is freed. */
    long overhead, remaining;
} *measurements;
static long initial_rss;

static long get_rss_growth(void) { return get_rss_mib() * MIB - initial_rss; }

static void verify_heap(void) { CHECK(FIND_EXPORT(jmalloc_verify_heap)() == 0); }

/* Blocks form a list. Every KiB of a block has a check word derived from the block's address. */
struct block {
    struct block *next;
    size_t size;
};

static size_t add_block(struct block **list, size_t size) {
    struct block *block = malloc(size);
    CHECK_MSG(block, "for %zu bytes", size);
    *block = (struct block){*list, size ^ (size_t)block};
    for (size_t offset = KIB; offset < size; offset += KIB)
        *(size_t *)((char *)block + offset) = offset ^ (size_t)block;
    *list = block;
    return size;
}

static size_t free_block(struct block **list) {
    struct block *block = *list;
    size_t size = block->size ^ (size_t)block;
    CHECK(malloc_usable_size(block) >= size);
    for (size_t offset = KIB; offset < size; offset += KIB)
        CHECK(*(size_t *)((char *)block + offset) == (offset ^ (size_t)block));
    *list = block->next;
    free(block);
    return size;
}

static size_t choose_tiny_size(uint64_t *random) { return 16 << random_below(random, 2); }

/* Each tier gets a substantial share of the bytes. */
static size_t choose_mixed_size(uint64_t *random) {
    if (random_below(random, 400000) == 0) return 32 * MIB + 16 * random_below(random, MIB);
    unsigned log2 = random_below(random, 4000) == 0 ? 22 : random_below(random, 16) == 0 ? 16 : 10;
    return (random_size(random, log2) + 15) & ~15;
}

/* Fills the heap, replaces every other block, and frees everything. `total` counts bytes if `is_bytes`,
   otherwise blocks. */
static void fill_heap(size_t total, bool is_bytes, size_t (*choose_size)(uint64_t *)) {
    struct block *lists[2] = {NULL, NULL};
    uint64_t random = 1;
    size_t bytes = 0, blocks = 0;
    while ((is_bytes ? bytes : blocks) < total) bytes += add_block(&lists[blocks++ % 2], choose_size(&random));
    measurements->overhead = get_rss_growth() - bytes;
    while (lists[0]) bytes -= free_block(&lists[0]), blocks--;
    while ((is_bytes ? bytes : blocks) < total) bytes += add_block(&lists[0], choose_size(&random)), blocks++;
    verify_heap();
    for (int i = 0; i < 2; i++)
        while (lists[i]) bytes -= free_block(&lists[i]);
    CHECK(bytes == 0);
}

static void run_large_heap(size_t bytes) { fill_heap(bytes, true, choose_mixed_size); }
static void run_many_blocks(size_t blocks) { fill_heap(blocks, false, choose_tiny_size); }

enum { MAX_THREADS = 5000, BLOCKS_PER_THREAD = 200, STACK_SIZE = 64 << 10 };
static struct block *lists[MAX_THREADS];
static size_t thread_count, live_bytes;
static pthread_barrier_t barrier;

/* Each thread frees its neighbour's blocks. */
static void *run_worker(void *argument) {
    uint64_t index = (uintptr_t)argument, random = index << 32;
    for (int i = 0; i < BLOCKS_PER_THREAD; i++) {
        size_t size = add_block(&lists[index], (random_size(&random, 12) + 15) & ~15);
        __atomic_fetch_add(&live_bytes, size, __ATOMIC_RELAXED);
    }
    pthread_barrier_wait(&barrier), pthread_barrier_wait(&barrier);
    for (struct block **list = &lists[(index + 1) % thread_count]; *list;) free_block(list);
    return NULL;
}

static void run_many_threads(size_t count) {
    static pthread_t handles[MAX_THREADS];
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_SIZE < PTHREAD_STACK_MIN ? PTHREAD_STACK_MIN : STACK_SIZE);
    pthread_barrier_init(&barrier, NULL, (thread_count = count) + 1);
    for (size_t i = 0; i < count; i++) CHECK(pthread_create(&handles[i], &attributes, run_worker, (void *)i) == 0);
    pthread_barrier_wait(&barrier);
    measurements->overhead = get_rss_growth() - live_bytes;
    verify_heap();
    pthread_barrier_wait(&barrier);
    for (size_t i = 0; i < count; i++) join_thread(handles[i]);
}

static const struct scenario {
    const char *unit;
    void (*run)(size_t);
    size_t full_size;
    /* The maximum overhead per unit, in bytes. For a thread it includes the stack. */
    double max_overhead;
} SCENARIOS[] = {
    {"bytes", run_large_heap, 10 * GIB, 0.05},
    {"blocks", run_many_blocks, 100000000, 1.5},
    {"threads", run_many_threads, MAX_THREADS, 96 * KIB},
};

/* Runs `scenario` at `size` in a child, and returns the child's CPU time in seconds. */
static double measure_scenario(const struct scenario *scenario, size_t size) {
    pid_t pid = fork();
    if (pid == 0) {
        alarm(20 * WATCHDOG_SECONDS);
        initial_rss = get_rss_mib() * MIB;
        scenario->run(size);
        malloc_trim(0);
        measurements->remaining = get_rss_growth();
        _exit(0);
    }
    int status;
    struct rusage usage;
    CHECK(wait4(pid, &status, 0, &usage) == pid && status == 0);
    double user = usage.ru_utime.tv_sec + usage.ru_utime.tv_usec / 1e6;
    double system = usage.ru_stime.tv_sec + usage.ru_stime.tv_usec / 1e6;
    print_message("%zu %s: %6.2f s user, %6.2f s system; overhead %4ld MiB, %.3f bytes per unit; %ld MiB remain\n",
                  size, scenario->unit, user, system, measurements->overhead / (long)MIB,
                  (double)measurements->overhead / size, measurements->remaining / (long)MIB);
    long max_bytes = scenario->max_overhead * size + FIXED_OVERHEAD;
    CHECK(measurements->overhead <= max_bytes && measurements->remaining <= max_bytes);
    return user + system;
}

int main(int argc, char **argv) {
    bool is_full = argc > 1 && strcmp(argv[1], "full") == 0;
    if (is_full) alarm(0);
    measurements = mmap(NULL, sizeof *measurements, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    for (const struct scenario *scenario = SCENARIOS; scenario < SCENARIOS + ARRAY_LENGTH(SCENARIOS); scenario++) {
        size_t size = scenario->full_size / (is_full ? 1 : 50);
        double small_seconds = measure_scenario(scenario, size / 10), large_seconds = measure_scenario(scenario, size);
        CHECK(!is_full || large_seconds <= 10 * small_seconds * MAX_TIME_RATIO);
    }
}
