/* Times every malloc, free and realloc of a heap that grows and shrinks in waves.
 *
 *   latency [SEED]
 *
 * Prints each call's 99.9th percentile and maximum in microseconds, as JSON. The times include one
 * reading of the clock, and the maximum includes any pre-emption.
 */
#include "common.h"

#include "clock.h"

enum {
    WAVES = 4,
    PEAK_BLOCKS = 150000,
    TROUGH_DIVISOR = 10,
    MEDIUM_EVERY = 50,
    LARGE_EVERY = 2000,
    RESIZE_EVERY = 4,
    BUCKET_NS = 10,
    BUCKETS = 100000, /* The last bucket counts every call of 1 ms or more. */
    TAIL_DIVISOR = 1000,
};

enum call { MALLOC, FREE, REALLOC, CALLS };
static const char *const call_names[CALLS] = {"malloc", "free", "realloc"};
static struct histogram { uint64_t calls, max_ns; uint32_t buckets[BUCKETS]; } *histograms;

static struct marked_block *blocks;
static size_t live;
static uint64_t state;

static void record_latency(enum call call, uint64_t start_ns) {
    uint64_t ns = get_time_ns() - start_ns, bucket = ns / BUCKET_NS;
    struct histogram *histogram = &histograms[call];
    histogram->calls++;
    histogram->buckets[bucket < BUCKETS ? bucket : BUCKETS - 1]++;
    if (ns > histogram->max_ns) histogram->max_ns = ns;
}

static uint64_t get_tail_ns(const struct histogram *histogram) {
    size_t bucket = BUCKETS;
    for (uint64_t slower = 0; slower <= histogram->calls / TAIL_DIVISOR;) slower += histogram->buckets[--bucket];
    return (bucket + 1) * BUCKET_NS;
}

static size_t choose_size(void) {
    if (!random_below(&state, LARGE_EVERY)) return random_log_uniform(&state, 128 * KIB, 4);
    if (!random_below(&state, MEDIUM_EVERY)) return random_log_uniform(&state, KIB, 7);
    return random_log_uniform(&state, 16, 6);
}

static void add_block(void) {
    size_t size = choose_size();
    uint64_t start = get_time_ns();
    void *data = malloc(size);
    record_latency(MALLOC, start);
    blocks[live++] = mark_block(data, size, next_random(&state));
}

static void free_block(void) {
    struct marked_block *block = &blocks[random_below(&state, live)];
    check_marks(block);
    void *data = block->data;
    uint64_t start = get_time_ns();
    free(data);
    record_latency(FREE, start);
    *block = blocks[--live];
}

/* Resizes a random block to between 0.5 and 1.5 times its size. */
static void resize_block(void) {
    struct marked_block *block = &blocks[random_below(&state, live)];
    size_t size = 1 + block->size / 2 + random_below(&state, block->size);
    check_marks(block);
    uint64_t start = get_time_ns();
    unsigned char *data = realloc(block->data, size);
    record_latency(REALLOC, start);
    assert(data && data[0] == block->mark);
    *block = mark_block(data, size, block->mark);
}

/* Two steps towards `target` for each step back. */
static void random_walk_to(size_t target) {
    while (live != target) {
        int towards = random_below(&state, 3) != 0;
        if (!live || (live < target) == towards) add_block();
        else free_block();
        if (live && !random_below(&state, RESIZE_EVERY)) resize_block();
    }
}

int main(int argc, char **argv) {
    if (argc > 1) seed = strtoull(argv[1], NULL, 0);
    state = seed;
    size_t peak = jitter(PEAK_BLOCKS);
    blocks = map_table(2 * peak * sizeof *blocks); /* A falling wave can begin with steps back. */
    histograms = map_table(CALLS * sizeof *histograms);
    for (int wave = 0; wave < WAVES; wave++) {
        random_walk_to(peak);
        random_walk_to(peak / TROUGH_DIVISOR);
    }
    for (int call = 0; call < CALLS; call++) {
        const char *name = call_names[call];
        printf("%s\"%s p99.9\": %.2f, \"%s max\": %.2f", call ? ", " : "{", name,
               (double)get_tail_ns(&histograms[call]) / NS_PER_US, name, (double)histograms[call].max_ns / NS_PER_US);
    }
    puts("}");
}
