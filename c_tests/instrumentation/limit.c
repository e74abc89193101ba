/* JMALLOC_LIMIT fails any request that would raise live bytes above the limit. Freed bytes are available
   again. */
#include "test.h"

static long allocate_until_failure(size_t size) {
    long bytes = 0;
    void *list = NULL;
    for (void *block; (block = malloc(size)); bytes += size) push_block(&list, block);
    CHECK(errno == ENOMEM);
    free_block_list(list);
    return bytes;
}

static void *allocate_on_thread(void *size) { return (void *)allocate_until_failure((size_t)size); }

static void test_16_mib_limit(void) {
    const size_t sizes[] = {64, 4 * KIB, MIB};
    for (size_t i = 0; i < ARRAY_LENGTH(sizes); i++) {
        size_t bytes = (size_t)run_thread(allocate_on_thread, (void *)sizes[i]);
        CHECK_MSG(bytes <= 16 * MIB && bytes >= 14 * MIB, "%zu in blocks of %zu", bytes, sizes[i]);
    }
    void *large_block = realloc(malloc(1), 15 * MIB);
    CHECK(large_block && (large_block = realloc(large_block, 8 * MIB)));
    CHECK(allocate_until_failure(MIB) >= (long)(6 * MIB));
    free(large_block);
    CHECK_ENOMEM(calloc(17, MIB));
    CHECK_ENOMEM(aligned_alloc(64, 17 * MIB));
    void *block = malloc(10 * MIB);
    fill_pattern(block, KIB, 1);
    CHECK((block = realloc(block, 13 * MIB)));
    CHECK_ENOMEM(realloc(opaque(block), 17 * MIB));
    CHECK(matches_pattern(block, KIB, 1) && realloc(block, 1) && malloc(15 * MIB));
}

static void test_glibc_blocks_do_not_raise_limit(void) {
    void *(*glibc_malloc)(size_t) = dlsym(dlopen("libc.so.6", RTLD_NOW | RTLD_NOLOAD), "malloc");
    for (int live_count = 0; malloc(MIB); free(glibc_malloc(MIB))) CHECK(++live_count <= 16);
}

int main(int argc, char **argv) {
    if (argc > 1 && !strcmp(argv[1], "glibc blocks")) return test_glibc_blocks_do_not_raise_limit(), 0;
    if (argc > 1) return test_16_mib_limit(), 0;
    run_self("limited", STRING_LIST("JMALLOC_LIMIT=16M"));
    run_self("limited", STRING_LIST("JMALLOC_LIMIT=16M", "JMALLOC_BACKEND=system"));
    run_self("limited", STRING_LIST("JMALLOC_LIMIT=16M", "JMALLOC_TRACE=1", "JMALLOC_OUTPUT=/dev/null"));
    run_self("glibc blocks", STRING_LIST("JMALLOC_LIMIT=16M", "JMALLOC_BACKEND=system"));
}
