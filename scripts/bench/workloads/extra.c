/* Patterns unlike those of patterns.c. A policy that is fitted to that file tends to lose here.
 *
 *   extra NAME [SEED]
 */
#include "common.h"

/* Cache-line-aligned objects, SIMD arrays and page-aligned I/O buffers in one heap. */
static void aligned(void) {
    enum { LIVE = 20000, STEPS = 8000000, MIN_ALIGNMENT = 32, ALIGNMENTS = 8, MIN_SIZE = 16, DOUBLINGS = 9 };
    uint64_t state = seed;
    size_t live = jitter(LIVE);
    struct marked_block *slots = map_table(live * sizeof *slots);
    for (size_t i = 0; i < STEPS; i++) {
        struct marked_block *slot = &slots[random_below(&state, live)];
        size_t alignment = (size_t)MIN_ALIGNMENT << random_below(&state, ALIGNMENTS);
        size_t size = random_log_uniform(&state, MIN_SIZE, DOUBLINGS);
        void *volatile address; /* Keeps the compiler from assuming the alignment under test. */
        free_marked(slot);
        if (i % 2) {
            address = aligned_alloc(alignment, (size + alignment - 1) & -alignment);
        } else {
            void *block = NULL;
            address = posix_memalign(&block, alignment, size) ? NULL : block;
        }
        assert(((uintptr_t)address & (alignment - 1)) == 0);
        *slot = mark_block(address, size, i);
    }
    free_all_marked(slots, live);
}

/* Zeroed tables in which every cache line is read and written, so that lazy zero pages save nothing. */
static void dense_tables(void) {
    enum { LIVE = 16, TABLES = 4000, DOUBLINGS = 7, CELLS_PER_LINE = 8 };
    uint64_t state = seed, *tables[LIVE] = {0};
    for (int i = 0; i < TABLES; i++) {
        size_t index = random_below(&state, LIVE);
        size_t cells = random_log_uniform(&state, 64 * KIB, DOUBLINGS) / sizeof(uint64_t);
        free(tables[index]);
        uint64_t *counts = tables[index] = calloc(cells, sizeof *counts), stale = 0;
        for (size_t cell = 0; cell < cells; cell += CELLS_PER_LINE) stale |= counts[cell];
        assert(!stale);
        memset(counts, 1, cells * sizeof *counts);
    }
    for (int i = 0; i < LIVE; i++) free(tables[i]);
}

/* A compiler's arena: chunks are filled, none is freed before its unit ends, and all are read back. */
static void arena(void) {
    enum { UNITS = 8, UNIT_MIB = 384, MIN_CHUNK = 64 * KIB, DOUBLINGS = 4 };
    uint64_t state = seed;
    size_t limit = jitter(UNIT_MIB * MIB);
    struct marked_block *chunks = map_table((limit / MIN_CHUNK + 1) * sizeof *chunks);
    for (int unit = 0; unit < UNITS; unit++) {
        size_t count = 0;
        for (size_t total = 0; total < limit; count++) {
            size_t size = random_log_uniform(&state, MIN_CHUNK, DOUBLINGS);
            chunks[count] = mark_block(memset(malloc(size), unit + 1, size), size, count);
            total += size;
        }
        free_all_marked(chunks, count);
    }
}

/* Buffers sized for the worst case, of which a message fills only the start. */
static void prefixes(void) {
    enum { LIVE = 200, MESSAGES = 200000, BUFFER_DOUBLINGS = 5, MESSAGE_DOUBLINGS = 7 };
    uint64_t state = seed;
    size_t live = jitter(LIVE);
    struct marked_block *buffers = map_table(live * sizeof *buffers);
    for (size_t i = 0; i < MESSAGES; i++) {
        struct marked_block *buffer = &buffers[random_below(&state, live)];
        size_t capacity = random_log_uniform(&state, 256 * KIB, BUFFER_DOUBLINGS);
        size_t used = random_log_uniform(&state, KIB / 2, MESSAGE_DOUBLINGS);
        free_marked(buffer);
        *buffer = mark_block(memset(malloc(capacity), 1, used), used, i);
    }
    free_all_marked(buffers, live);
}

enum { WORKERS = 8, SESSIONS = 5000 };
static struct worker { _Alignas(64) uint64_t state; struct marked_block sessions[SESSIONS]; } workers[WORKERS];

static void *serve_sessions(void *index) {
    enum { REQUESTS = 100000, MIN_SIZE = 8, SIZE_RANGE = 1000 };
    struct worker *worker = &workers[(intptr_t)index];
    for (size_t i = 0; i < REQUESTS; i++) {
        struct marked_block *session = &worker->sessions[random_below(&worker->state, SESSIONS)];
        size_t size = MIN_SIZE + random_below(&worker->state, SIZE_RANGE);
        free_marked(session);
        *session = mark_block(malloc(size), size, i);
    }
    return NULL;
}

/* A server in the manner of Larson's benchmark: each new thread inherits the objects of one that has exited. */
static void server(void) {
    enum { GENERATIONS = 45 };
    uint64_t state = seed;
    for (int i = 0; i < WORKERS; i++) workers[i].state = next_random(&state);
    for (int i = 0; i < GENERATIONS; i++) run_threads(WORKERS, serve_sessions);
    for (int i = 0; i < WORKERS; i++) free_all_marked(workers[i].sessions, SESSIONS);
}

/* Strings under 1 KiB, built a word at a time by exact-size reallocs and then kept for a while. */
static void strings(void) {
    enum { LIVE = 100000, STRINGS = 700000, MIN_LENGTH = 30, DOUBLINGS = 5, MAX_WORD = 24 };
    uint64_t state = seed;
    size_t live = jitter(LIVE);
    struct marked_block *strings_table = map_table(live * sizeof *strings_table);
    for (size_t i = 0; i < STRINGS; i++) {
        struct marked_block text = {.mark = i};
        for (size_t length = random_log_uniform(&state, MIN_LENGTH, DOUBLINGS); text.size < length;) {
            size_t word = 1 + random_below(&state, MAX_WORD);
            text.data = realloc(text.data, text.size + word);
            assert(!text.size || text.data[text.size - 1] == text.mark);
            memset(text.data + text.size, text.mark, word);
            text.size += word;
        }
        struct marked_block *slot = &strings_table[random_below(&state, live)];
        free_marked(slot);
        *slot = text;
    }
    free_all_marked(strings_table, live);
}

static const struct pattern patterns[] = {
    {"aligned", aligned},   {"dense-tables", dense_tables}, {"arena", arena},
    {"prefixes", prefixes}, {"server", server},             {"strings", strings},
};

int main(int argc, char **argv) { return run_named_pattern(patterns, ARRAY_LENGTH(patterns), argc, argv); }
