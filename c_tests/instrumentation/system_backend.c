/* With JMALLOC_BACKEND=system, glibc allocates the blocks and mallinfo2 describes glibc's heap. */
#include "stats/report.h"

static void use_glibc(void) {
    void *libc = dlopen("libc.so.6", RTLD_NOW | RTLD_NOLOAD);
    struct mallinfo2 (*glibc_info)(void) = dlsym(libc, "mallinfo2");
    void *(*glibc_malloc)(size_t) = dlsym(libc, "malloc");
    size_t before = glibc_info().uordblks;
    void *block = allocate_dirty(50000);
    CHECK(glibc_info().uordblks >= before + 50000 && mallinfo2().uordblks == glibc_info().uordblks);
    CHECK(malloc_usable_size(block) >= 50000);
    free(realloc(glibc_malloc(100), 200));
    CHECK(is_zero(calloc(100, 100), 10000) && is_aligned(aligned_alloc(4096, 1), 4096));
    CHECK_ENOMEM(realloc(block, IMPOSSIBLE_SIZE));
    exercise_all_tiers();
}

int main(int argc, char **argv) {
    (void)argv;
    if (argc > 1) return use_glibc(), 0;
    struct child child = run_self("glibc", STRING_LIST("JMALLOC_BACKEND=system", "JMALLOC_STATS=json"));
    CHECK_CHILD(child, contains(child.err, "\"live\":{\"value\":null") && parse_call_counts(child.err).failed == 1);
}
