/* The shadow model: a table of slots, each recording the expected contents of one block, and random allocator
   calls that update it. Threads may run steps concurrently, so they free each other's blocks. */
#pragma once
#include "test.h"
#include <jmalloc.h>

enum { MAX_SLOTS = 16384, WINDOW_BYTES = 64 };

/* The model's parameters. A `*_one_in` field is the inverse of a probability; 0 disables the event. */
static struct {
    size_t slots;
    unsigned typical_size_log2, large_size_log2, large_one_in, huge_one_in;
    /* The approximate maximum number of evenly spaced windows that hold a block's pattern; 0 fills the block. */
    size_t max_windows;
    unsigned trim_one_in, gc_one_in;
    /* Whether a request of a satisfiable size may return NULL. */
    bool may_fail;
} model;

static struct shadow {
    uint8_t *block;
    /* The bytes in use, and the requested size. `requested` is SIZE_MAX if sized free is invalid for the
       block. */
    size_t size, requested;
    /* The alignment passed to aligned_alloc, or 0. */
    size_t alignment;
    unsigned tag;
    bool is_gc_block;
} shadows[MAX_SLOTS];
static pthread_mutex_t slot_locks[MAX_SLOTS];

/* The model's calls on all threads, and the satisfiable requests among them that returned NULL. */
static long total_calls, total_failures;
static __thread jmalloc_counts expected_counts;

static struct {
    void (*free_sized)(void *, size_t), (*free_aligned_sized)(void *, size_t, size_t);
    __typeof__(&jmalloc_thread_counts) counts;
    __typeof__(&jmalloc_verify_heap) verify_heap;
    __typeof__(&jmalloc_gc_malloc) gc_malloc;
} library;

static inline void init_model(void) {
    CHECK(model.slots <= MAX_SLOTS);
    for (size_t i = 0; i < model.slots; i++) pthread_mutex_init(&slot_locks[i], NULL);
    library.free_sized = find_export("free_sized");
    library.free_aligned_sized = find_export("free_aligned_sized");
    library.counts = find_export("jmalloc_thread_counts");
    library.verify_heap = find_export("jmalloc_verify_heap");
    library.gc_malloc = find_export("jmalloc_gc_malloc");
}

static inline bool is_one_in(uint64_t *random, unsigned n) { return n && random_below(random, n) == 0; }
static inline void add_atomic(long *total, long amount) { __atomic_fetch_add(total, amount, __ATOMIC_RELAXED); }

static inline uint64_t get_env_number(const char *name, uint64_t default_value) {
    return getenv(name) ? strtoull(getenv(name), NULL, 10) : default_value;
}

/* ---- Contents ---- */

/* Returns the offset of the window after the one at `offset`, or SIZE_MAX if there is none. The last window
   ends at the end of the block. */
static inline size_t get_next_window(const struct shadow *shadow, size_t offset) {
    if (offset + WINDOW_BYTES >= shadow->size) return SIZE_MAX;
    size_t gap = model.max_windows ? shadow->size / model.max_windows : 0;
    return min_size(offset + (gap > WINDOW_BYTES ? gap : WINDOW_BYTES), shadow->size - WINDOW_BYTES);
}

static inline void check_contents(const struct shadow *shadow, size_t end_offset) {
    for (size_t offset = 0; offset < end_offset; offset = get_next_window(shadow, offset))
        CHECK_MSG(
            matches_pattern(shadow->block + offset, min_size(WINDOW_BYTES, end_offset - offset), shadow->tag + offset),
            "at offset %zu of %zu bytes at %p", offset, shadow->size, shadow->block);
}

/* Writes a new pattern to the requested `size` bytes or, one time in four, to the entire usable size. */
static inline void fill_block(struct shadow *shadow, size_t size, uint64_t *random) {
    size_t usable = shadow->is_gc_block ? size : malloc_usable_size(shadow->block);
    CHECK(usable >= size && is_aligned(shadow->block, 16));
    shadow->size = is_one_in(random, 4) ? usable : size;
    shadow->tag = random_below(random, UINT_MAX);
    for (size_t offset = 0; offset < shadow->size; offset = get_next_window(shadow, offset))
        fill_pattern(shadow->block + offset, min_size(WINDOW_BYTES, shadow->size - offset), shadow->tag + offset);
}

/* ---- Calls ---- */

static inline size_t choose_size(uint64_t *random) {
    if (is_one_in(random, model.huge_one_in)) return 30 * MIB + random_below(random, 8 * MIB);
    unsigned log2 = is_one_in(random, model.large_one_in) ? model.large_size_log2 : model.typical_size_log2;
    /* Choose a size within 16 bytes of a power of two, where tiers and size classes end. The minimum is 0. */
    if (is_one_in(random, 8)) return ((size_t)16 << random_below(random, log2 - 3)) - 16 + random_below(random, 33);
    return random_size(random, log2);
}

static inline void record_failure(size_t size) {
    CHECK_MSG(model.may_fail && errno == ENOMEM, "for %zu bytes; errno is %d", size, errno);
    add_atomic(&total_failures, 1);
}

static inline void *call_posix_memalign(size_t alignment, size_t size) {
    void *block = NULL;
    int error = posix_memalign(&block, alignment, size);
    errno = error;
    return block;
}

static inline void *allocate_aligned(struct shadow *shadow, size_t *size, uint64_t *random) {
    size_t alignment = (size_t)16 << random_below(random, is_one_in(random, model.large_one_in) ? 19 : 9);
    void *block;
    shadow->requested = SIZE_MAX;
    switch (random_below(random, 8)) {
    case 0: block = valloc(*size), alignment = get_page_size(); break;
    case 1:
        block = pvalloc(*size), alignment = get_page_size();
        *size = (*size + alignment - 1) / alignment * alignment;
        break;
    case 2:
    case 3: block = memalign(alignment, *size); break;
    case 4:
    case 5: block = call_posix_memalign(alignment, *size); break;
    default: block = aligned_alloc(shadow->alignment = alignment, shadow->requested = *size);
    }
    CHECK_MSG(!block || is_aligned(block, alignment), "%p, to %zu", block, alignment);
    return block;
}

static inline void allocate_slot(struct shadow *shadow, size_t size, uint64_t *random) {
    *shadow = (struct shadow){.requested = size, .is_gc_block = is_one_in(random, model.gc_one_in)};
    unsigned choice = random_below(random, 8);
    bool is_zeroed = shadow->is_gc_block || choice < 2;
    errno = 0;
    if (shadow->is_gc_block) shadow->block = library.gc_malloc(size);
    else if (is_zeroed) expected_counts.calloc++, shadow->block = calloc(1, size);
    else if (choice < 4) expected_counts.aligned++, shadow->block = allocate_aligned(shadow, &size, random);
    else if (choice < 5) expected_counts.realloc++, shadow->block = realloc(NULL, size);
    else expected_counts.malloc++, shadow->block = malloc(size);
    if (!shadow->block) {
        expected_counts.failed += !shadow->is_gc_block;
        return record_failure(size);
    }
    CHECK_MSG(!is_zeroed || is_zero(shadow->block, size), "at %zu bytes", size);
    fill_block(shadow, size, random);
}

static inline void resize_slot(struct shadow *shadow, size_t size, uint64_t *random) {
    /* Half of the resizes are small, so that they can happen in place. The smallest imitate appending. */
    switch (random_below(random, 4)) {
    case 0: size = shadow->size * (6 + random_below(random, 5)) / 8; break;
    case 1: size = shadow->size + random_below(random, 256); break;
    }
    size = is_one_in(random, 200) ? IMPOSSIBLE_SIZE : size + !size;
    /* This size fails only after the allocator has unmapped all of its free memory and retried. */
    if (is_one_in(random, model.trim_one_in)) size = 32 * KIB * GIB;
    errno = 0, expected_counts.realloc++;
    uint8_t *block = opaque(shadow->block);
    block = is_one_in(random, 4) ? reallocarray(block, size, 1) : realloc(block, size);
    if (!block) {
        expected_counts.failed++;
        if (size < GIB) record_failure(size);
        CHECK(errno == ENOMEM);
        return check_contents(shadow, shadow->size);
    }
    shadow->block = block, shadow->requested = size, shadow->alignment = 0;
    check_contents(shadow, min_size(size, shadow->size));
    fill_block(shadow, size, random);
}

/* Empties the slot and frees its block. A GC block is left for the collector. */
static inline void free_slot(struct shadow *shadow, uint64_t *random) {
    struct shadow old = *shadow;
    *shadow = (struct shadow){0};
    if (!old.block || old.is_gc_block) return;
    if (is_one_in(random, 16)) {
        expected_counts.realloc++;
        CHECK(realloc(old.block, 0) == NULL);
        return;
    }
    errno = EDOM, expected_counts.free++;
    if (old.requested == SIZE_MAX || !is_one_in(random, 4)) free(old.block);
    else if (old.alignment) library.free_aligned_sized(old.block, old.alignment, old.requested);
    else library.free_sized(old.block, old.requested);
    CHECK(errno == EDOM);
}

/* Makes `steps` calls on random slots, and checks that the library counted exactly those calls. An occupied
   slot is freed with probability `free_percent`, and otherwise resized. A locked slot is skipped, because in
   a forked child it is never unlocked. */
static inline void run_steps(uint64_t *random, long steps, unsigned free_percent) {
    expected_counts = library.counts();
    long completed = 0;
    for (long step = 0; step < steps; step++) {
        size_t slot = random_below(random, model.slots), size = choose_size(random);
        struct shadow *shadow = &shadows[slot];
        if (pthread_mutex_trylock(&slot_locks[slot]) != 0) continue;
        check_contents(shadow, shadow->size);
        if (!shadow->block) allocate_slot(shadow, size, random);
        else if (shadow->is_gc_block || random_below(random, 100) < free_percent) free_slot(shadow, random);
        else resize_slot(shadow, size, random);
        pthread_mutex_unlock(&slot_locks[slot]);
        completed++;
        if (is_one_in(random, model.trim_one_in)) malloc_trim(0);
    }
    jmalloc_counts actual_counts = library.counts();
    CHECK(memcmp(&actual_counts, &expected_counts, sizeof actual_counts) == 0);
    add_atomic(&total_calls, completed);
}

/* Checks and frees the blocks in `count` slots from index `first`, skipping locked slots. */
static inline void free_slots(size_t first, size_t count, uint64_t *random) {
    for (size_t slot = first; slot < min_size(first + count, model.slots); slot++) {
        if (pthread_mutex_trylock(&slot_locks[slot]) != 0) continue;
        check_contents(&shadows[slot], shadows[slot].size);
        add_atomic(&total_calls, shadows[slot].block && !shadows[slot].is_gc_block);
        free_slot(&shadows[slot], random);
        pthread_mutex_unlock(&slot_locks[slot]);
    }
}

/* ---- The whole heap ---- */

static inline int compare_addresses(const void *a, const void *b) {
    uintptr_t left = (uintptr_t)(*(struct shadow *const *)a)->block;
    uintptr_t right = (uintptr_t)(*(struct shadow *const *)b)->block;
    return (left > right) - (left < right);
}

/* Checks that no two blocks overlap and that the heap is consistent. No other thread may be running steps. */
static inline void check_heap(void) {
    static struct shadow *sorted[MAX_SLOTS];
    size_t count = 0;
    for (size_t i = 0; i < model.slots; i++)
        if (shadows[i].block) sorted[count++] = &shadows[i];
    qsort(sorted, count, sizeof *sorted, compare_addresses);
    for (size_t i = 1; i < count; i++) {
        struct shadow *before = sorted[i - 1];
        size_t length = before->is_gc_block ? before->size : malloc_usable_size(before->block);
        CHECK((uintptr_t)before->block + length + !length <= (uintptr_t)sorted[i]->block);
    }
    CHECK(library.verify_heap() == 0);
}
