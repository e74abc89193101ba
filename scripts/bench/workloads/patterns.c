/* Allocation patterns that real programs have, one function each.
 *
 *   cc -O2 -fno-builtin-malloc -fno-builtin-free -fno-builtin-calloc -pthread patterns.c -o patterns
 *   LD_PRELOAD=allocator.so ./patterns NAME [SEED]
 *
 * With no NAME, lists the names. The seed varies sizes, counts and order, so a result must
 * hold for any seed. Every block is written, and what calloc and realloc return is spot-checked.
 */
#include "common.h"

static volatile uint64_t sink;

/* Keeps `live` blocks and replaces a random one at each step. */
static inline void churn(uint64_t state, size_t live, size_t steps, size_t min_size, int doublings) {
    void **slots = map_table(live * sizeof *slots);
    for (size_t i = 0; i < steps; i++) {
        size_t index = random_below(&state, live), size = random_log_uniform(&state, min_size, doublings);
        free(slots[index]);
        slots[index] = touch_pages(malloc(size), size);
    }
    for (size_t i = 0; i < live; i++) free(slots[i]);
    munmap(slots, live * sizeof *slots);
}

static void temporaries(void) {
    size_t a = jitter(24), b = jitter(72), c = jitter(200);
    for (int i = 0; i < 20000000; i++) {
        char *volatile x = malloc(a), *volatile y = malloc(b), *volatile z = malloc(c);
        *x = *y = *z = 1;
        free(y), free(z), free(x);
    }
}

static void small_hot(void) { churn(seed, jitter(2000), 20000000, 8, 6); }
static void small_cold(void) { churn(seed, jitter(1500000), 6000000, 8, 6); }
static void medium(void) { churn(seed, jitter(8000), 2000000, KIB, 6); }
static void large(void) { churn(seed, jitter(150), 30000, 128 * KIB, 6); }

struct node { struct node *left, *right; };

static struct node *build_tree(int depth, size_t size) {
    struct node *node = malloc(size);
    node->left = depth ? build_tree(depth - 1, size) : NULL;
    node->right = depth ? build_tree(depth - 1, size) : NULL;
    return node;
}

static void free_tree(struct node *node) {
    if (node->left) free_tree(node->left), free_tree(node->right);
    free(node);
}

static void trees(void) {
    for (int i = 0; i < 6; i++) free_tree(build_tree(20, jitter(44)));
}

/* A long-running heap: most objects die in random order, then new ones are linked up and read. */
static void aged_heap(void) {
    uint64_t state = seed;
    size_t count = jitter(1500000), size = jitter(56);
    struct node **all = map_table(count * sizeof *all);
    for (int round = 0; round < 5; round++) {
        struct node *head = NULL;
        for (size_t i = 0; i < count; i++) {
            if (all[i]) continue;
            all[i] = malloc(size);
            all[i]->left = head, head = all[i];
        }
        for (int pass = 0; pass < 3; pass++)
            for (struct node *node = head; node; node = node->left) sink++;
        for (size_t i = 0; i < count * 2; i++) {
            size_t index = random_below(&state, count);
            free(all[index]), all[index] = NULL;
        }
    }
}

/* Many buffers appended to in turn, each through realloc. */
static void appends(void) {
    uint64_t state = seed;
    size_t count = jitter(400), limit = jitter(96 * KIB);
    struct { char *data; size_t size; } *buffers = map_table(count * sizeof *buffers);
    for (int i = 0; i < 6000000; i++) {
        size_t index = random_below(&state, count), appended = 16 + random_below(&state, 240);
        if (buffers[index].size > limit) free(buffers[index].data), buffers[index].data = NULL, buffers[index].size = 0;
        buffers[index].data = realloc(buffers[index].data, buffers[index].size + appended);
        char *end = buffers[index].data + buffers[index].size;
        assert(!buffers[index].size || end[-1] == (char)(index + buffers[index].size));
        memset(end, (char)(index + buffers[index].size + appended), appended);
        buffers[index].size += appended;
    }
}

/* Two vectors that grow by half until they are large. */
static void vectors(void) {
    uint64_t state = seed;
    for (int round = 0; round < 40; round++) {
        char *data[2] = {0};
        size_t limit = random_log_uniform(&state, MIB, 6);
        for (size_t old = 0, size = 64; size < limit; old = size, size += size / 2)
            for (int i = 0; i < 2; i++) {
                char fill = 1 + 2 * round + i;
                data[i] = realloc(data[i], size);
                assert(!old || (data[i][0] == fill && data[i][old - 1] == fill));
                memset(data[i] + old, fill, size - old);
            }
        free(data[0]), free(data[1]);
    }
}

/* Zeroed tables of which a few pages are ever written. */
static void sparse_tables(void) {
    uint64_t state = seed;
    char *tables[16] = {0};
    for (int i = 0; i < 1500; i++) {
        size_t index = random_below(&state, 16), size = random_log_uniform(&state, 512 * KIB, 5);
        free(tables[index]);
        tables[index] = calloc(size, 1);
        for (size_t eighth = 0; eighth < 8; eighth++) {
            char *cell = &tables[index][eighth ? size / 8 * eighth + random_below(&state, size / 8) : 0];
            assert(!*cell);
            *cell = 1;
        }
    }
}

/* Each phase uses a larger size than the last, and one object in 200 outlives its phase. */
static void phases(void) {
    uint64_t state = seed;
    size_t bytes = jitter(96 * MIB);
    void **all = map_table(bytes / 200 * sizeof *all);
    for (size_t size = 200; size < 40 * KIB; size += size * 3 / 4) {
        size_t count = bytes / size;
        for (size_t i = 0; i < count; i++) all[i] = touch_pages(malloc(size), size);
        for (size_t i = 0; i < count; i++)
            if (random_below(&state, 200)) free(all[i]);
    }
}

enum { RING = 64, BATCH = 256, BATCHES = 40000 };
static struct { _Alignas(64) atomic_int full; char *blocks[BATCH]; } ring[RING];

static void *pipeline_stage(void *is_consumer) {
    uint64_t state = seed;
    for (int i = 0; i < BATCHES; i++) {
        __auto_type batch = &ring[i % RING];
        while (atomic_load(&batch->full) != !!is_consumer) sched_yield();
        for (int index = 0; index < BATCH; index++)
            if (is_consumer) sink = *batch->blocks[index], free(batch->blocks[index]);
            else *(batch->blocks[index] = malloc(random_log_uniform(&state, 32, 4))) = 1;
        atomic_store(&batch->full, !is_consumer);
    }
    return NULL;
}

static void pipeline(void) { run_threads(2, pipeline_stage); }

enum { SHARED_SLOTS = 200000 };
static _Atomic(void *) shared_slots[SHARED_SLOTS];

static void replace_shared(uint64_t state, int steps) {
    for (int i = 0; i < steps; i++) {
        size_t size = random_log_uniform(&state, 16, 7);
        free(atomic_exchange(&shared_slots[random_below(&state, SHARED_SLOTS)], touch_pages(malloc(size), size)));
    }
}

static void *cache_client(void *id) { return replace_shared(seed + ((uintptr_t)id << 40), 200000), NULL; }

/* More threads than cores replace entries of one cache. */
static void shared_cache(void) { run_threads(32, cache_client); }

static void *request(void *unused) {
    static atomic_ullong served;
    replace_shared(seed + (served++ << 40), 300);
    return unused;
}

/* A thread per request, whose allocations outlive it. */
static void short_threads(void) {
    for (int i = 0; i < 1000; i++) run_threads(4, request);
}

static const struct pattern patterns[] = {
    {"temporaries", temporaries}, {"small-hot", small_hot}, {"small-cold", small_cold},
    {"trees", trees}, {"aged-heap", aged_heap}, {"medium", medium}, {"large", large},
    {"appends", appends}, {"vectors", vectors}, {"sparse-tables", sparse_tables}, {"phases", phases},
    {"pipeline", pipeline}, {"shared-cache", shared_cache}, {"short-threads", short_threads},
};

int main(int argc, char **argv) { return run_named_pattern(patterns, ARRAY_LENGTH(patterns), argc, argv); }
