/* Helpers for the C workloads: seeded random numbers, tables outside the heap, and content checks. */
#pragma once
#define _GNU_SOURCE
#include <assert.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)

static uint64_t seed = 1;

static inline uint64_t next_random(uint64_t *state) {
    uint64_t z = *state += 0x9e3779b97f4a7c15;
    z = (z ^ z >> 32) * 0xd6e8feb86659fd93;
    return z ^ z >> 32;
}

static inline size_t random_below(uint64_t *state, size_t n) { return (next_random(state) >> 32) * n >> 32; }

/* Returns a size in one of `doublings` equally likely power-of-two ranges, starting at `min_size`. */
static inline size_t random_log_uniform(uint64_t *state, size_t min_size, int doublings) {
    size_t base = min_size << random_below(state, doublings);
    return base + random_below(state, base);
}

/* Returns `n` scaled by a factor from 7/8 to 9/8 that depends on the seed. */
__attribute__((unused)) static size_t jitter(size_t n) {
    uint64_t state = seed ^ n;
    return n - n / 8 + random_below(&state, n / 4);
}

/* Maps a zeroed table directly, so that a workload's own bookkeeping bypasses the allocator under test. */
__attribute__((unused)) static void *map_table(size_t bytes) {
    return mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
}

static inline void *touch_pages(void *block, size_t size) {
    volatile char *bytes = block;
    for (size_t offset = 0; offset < size; offset += 4 * KIB) bytes[offset] = 1;
    bytes[size - 1] = 1;
    return block;
}

__attribute__((unused)) static void run_threads(int count, void *(*work)(void *)) {
    pthread_t threads[count];
    for (intptr_t i = 0; i < count; i++) pthread_create(&threads[i], NULL, work, (void *)i);
    for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
}

#define ARRAY_LENGTH(array) (sizeof(array) / sizeof *(array))

/* A block whose first and last bytes hold `mark`, so that overlapping blocks are detected. */
struct marked_block { unsigned char *data; size_t size; unsigned char mark; };

static inline struct marked_block mark_block(void *block, size_t size, unsigned char mark) {
    assert(block);
    unsigned char *data = touch_pages(block, size);
    data[0] = data[size - 1] = mark;
    return (struct marked_block){data, size, mark};
}

static inline void check_marks(const struct marked_block *block) {
    assert(!block->data || (block->data[0] == block->mark && block->data[block->size - 1] == block->mark));
}

static inline void free_marked(struct marked_block *block) {
    check_marks(block);
    free(block->data);
    *block = (struct marked_block){0};
}

static inline void free_all_marked(struct marked_block *blocks, size_t count) {
    for (size_t i = 0; i < count; i++) free_marked(&blocks[i]);
}

struct pattern { const char *name; void (*run)(void); };

/* The body of a `main` that takes NAME [SEED], and lists the names when it has no argument. */
static inline int run_named_pattern(const struct pattern *patterns, size_t count, int argc, char **argv) {
    if (argc > 2) seed = strtoull(argv[2], NULL, 0);
    for (size_t i = 0; i < count; i++) {
        if (argc < 2) {
            puts(patterns[i].name);
        } else if (!strcmp(argv[1], patterns[i].name)) {
            patterns[i].run();
            return 0;
        }
    }
    if (argc > 1) fprintf(stderr, "no pattern named %s\n", argv[1]);
    return argc > 1 ? 2 : 0;
}
