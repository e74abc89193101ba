/* In every tier, each call is counted once, under the function that was called. A failed call is also counted
   as failed. The library's internal allocations are never counted. */
#include "report.h"

enum { ROUNDS = 100 };
static void (*sized_free)(void *, size_t);
static void (*aligned_sized_free)(void *, size_t, size_t);
static void (*cfree_function)(void *);

static void call_malloc(size_t size) {
    free(malloc(size));
    sized_free(malloc(size), size);
    cfree_function(malloc(size));
}

static void call_calloc(size_t size) { free(calloc(1, size)); }

static void call_realloc(size_t size) {
    void *block = realloc(NULL, size);
    block = realloc(block, size);
    block = reallocarray(block, 3, size);
    block = realloc(block, 1);
    CHECK(realloc(block, 0) == NULL);
}

static void call_aligned(size_t size) {
    void *block;
    CHECK(posix_memalign(&block, 64, size) == 0);
    free(block);
    aligned_sized_free(aligned_alloc(8, size), 8, size);
    free(memalign(64 * KIB, size));
    free(valloc(size));
    free(pvalloc(size));
}

static void call_with_zero(size_t size) {
    (void)size;
    free(malloc(0));
    free(opaque(NULL));
    sized_free(NULL, 0);
}

static void make_failing_calls(size_t size) {
    void *block = malloc(size), *unused;
    CHECK_ENOMEM(malloc(IMPOSSIBLE_SIZE));
    CHECK_ENOMEM(calloc(opaque_size(SIZE_MAX), 2));
    CHECK_ENOMEM(realloc(opaque(block), IMPOSSIBLE_SIZE));
    CHECK_ENOMEM(reallocarray(opaque(block), opaque_size(SIZE_MAX), 2));
    CHECK(posix_memalign(&unused, 64, IMPOSSIBLE_SIZE) == ENOMEM);
    free(block);
}

static void query_heap(size_t size) {
    void *block = malloc(size);
    CHECK(malloc_usable_size(block) >= size && get_in_use_bytes() > 0);
    malloc_trim(0);
    free(block);
}

static const struct {
    const char *name;
    void (*make_calls)(size_t size);
    struct call_counts per_round;
} CASES[] = {
    {"mallocs", call_malloc, {.malloc = 3, .free = 3}},
    {"callocs", call_calloc, {.calloc = 1, .free = 1}},
    {"reallocs", call_realloc, {.realloc = 5}},
    {"aligned", call_aligned, {.aligned = 5, .free = 5}},
    {"zeros", call_with_zero, {.malloc = 1, .free = 1, .free_null = 2}},
    {"failures", make_failing_calls, {.malloc = 2, .calloc = 1, .realloc = 2, .aligned = 1, .free = 1, .failed = 5}},
    {"queries", query_heap, {.malloc = 1, .free = 1}},
};

/* Fewer rounds for the sizes whose blocks are slow to clear or copy. */
static long get_round_count(size_t size) { return size <= MIB ? ROUNDS : 1; }

static void run_case(const char *name) {
    sized_free = find_export("free_sized");
    aligned_sized_free = find_export("free_aligned_sized");
    cfree_function = find_export("cfree");
    for (size_t i = 0; i < ARRAY_LENGTH(CASES); i++) {
        if (strcmp(CASES[i].name, name) != 0) continue;
        for (size_t tier = 0; tier < ARRAY_LENGTH(TIER_SIZES); tier++)
            for (long rounds = get_round_count(TIER_SIZES[tier]); rounds > 0; rounds--)
                CASES[i].make_calls(TIER_SIZES[tier]);
    }
}

int main(int argc, char **argv) {
    if (argc > 1) {
        run_case(argv[1]);
        return 0;
    }
    long rounds = 0;
    for (size_t tier = 0; tier < ARRAY_LENGTH(TIER_SIZES); tier++) rounds += get_round_count(TIER_SIZES[tier]);
    for (size_t i = 0; i < ARRAY_LENGTH(CASES); i++) {
        struct call_counts per_round = CASES[i].per_round;
        print_message("%s\n", CASES[i].name);
        check_calls(measure_added_calls(CASES[i].name, "none"),
                    (struct call_counts){rounds * per_round.malloc, rounds * per_round.calloc,
                                         rounds * per_round.realloc, rounds * per_round.aligned,
                                         rounds * per_round.free, rounds * per_round.free_null,
                                         rounds * per_round.failed});
    }
    check_calls(parse_call_counts(run_self("none", JSON_REPORT).err), (struct call_counts){0});
    print_message("%zu kinds of call counted\n", ARRAY_LENGTH(CASES));
}
