/* Unreachable GC blocks of every size are freed, including cycles, both on request and as the heap grows.
   malloc blocks are never collected, and free and realloc reject a GC block. */
#include "trees.h"

enum { PAIRS = 20 };

NO_IPA static void create_garbage_cycles(size_t size) {
    for (int i = 0; i < PAIRS; i++) {
        void **first = jmalloc_gc_malloc(size), **second = jmalloc_gc_malloc(size);
        *first = second, *second = first;
    }
}

static void free_gc_block(void *size) { free(jmalloc_gc_malloc((size_t)size)); }
static void realloc_gc_block(void *size) { opaque(realloc(jmalloc_gc_malloc((size_t)size), (size_t)size)); }

int main(void) {
    volatile uintptr_t hidden = ~(uintptr_t)strcpy(malloc(100), "ordinary");
    create_garbage_cycles(16);
    long freed = jmalloc_gc_collect();
    CHECK_MSG(freed >= 2 * PAIRS - 2 && freed <= 2 * PAIRS, "with %ld", freed);
    for (size_t i = 0; i < ARRAY_LENGTH(TIER_SIZES); i++) {
        size_t size = TIER_SIZES[i];
        create_garbage_cycles(size);
        CHECK(jmalloc_gc_collect() >= 0);
        CHECK_MSG(get_in_use_bytes() < (long)(8 * MIB + 5 * size), "at %zu bytes", size);
    }
    for (int i = 0; i < 2000; i++) CHECK(is_tree_intact(build_tree(11, i, 64), 11, i));
    for (int i = 0; i < 2000; i++) memset(jmalloc_gc_malloc(300 * KIB), 1, 300 * KIB);
    CHECK(!strcmp((char *)~hidden, "ordinary") && jmalloc_verify_heap() == 0);
    free((void *)~hidden);

    CHECK(jmalloc_gc_malloc(0) != jmalloc_gc_malloc(0));
    CHECK_ENOMEM(jmalloc_gc_malloc(IMPOSSIBLE_SIZE));
    CHECK_ENOMEM(jmalloc_gc_malloc(SIZE_MAX));
    for (size_t size = 10; size < GIB; size *= 400)
        for (int resizes = 0; resizes < 2; resizes++) {
            struct child child = run_forked(resizes ? realloc_gc_block : free_gc_block, (void *)size);
            CHECK_CHILD(child, WIFSIGNALED(child.status) && contains(child.err, "from jmalloc_gc_malloc"));
        }
    check_at_most("MiB resident after 900 MiB of garbage", get_rss_mib(), 200);
}
