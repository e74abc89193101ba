/* glibc's MALLOC_*_ variables have the effect of the mallopt parameters, and a bad value gets a diagnostic. */
#include "test.h"

enum { BLOCK_COUNT = 1000 };
static void *blocks[BLOCK_COUNT];

static void print_behaviour(void) {
    allocate_all(blocks, BLOCK_COUNT, 100 * KIB);
    size_t medium_mapping_count = mallinfo2().hblks;
    free_all(blocks, BLOCK_COUNT);
    long resident_mib = get_rss_mib();
    CHECK(malloc(200 * MIB));
    print_message("medium %zu, large %zu, resident %ld\n", medium_mapping_count, mallinfo2().hblks, resident_mib);
}

static void check_setting(const char *assignment, const char *expected, long min_mib, long max_mib) {
    struct child child = run_self("print", STRING_LIST(assignment, "MALLOC_ARENA_MAX=2"));
    long resident_mib = parse_number_after(child.out, "resident ");
    CHECK_CHILD(child, contains(child.out, expected) && min_mib <= resident_mib && resident_mib <= max_mib && !*child.err);
}

int main(int argc, char **argv) {
    (void)argv;
    if (argc > 1) return print_behaviour(), 0;
    check_setting("MALLOC_TRIM_THRESHOLD_=", "medium 0, large 1", 0, 40);
    check_setting("MALLOC_TRIM_THRESHOLD_=-1", "medium 0, large 1", 97, 120);
    check_setting("MALLOC_TRIM_THRESHOLD_=0", "medium 0, large 1", 0, 4);
    check_setting("MALLOC_MMAP_THRESHOLD_=65536", "medium 1000, large 1", 0, 4);
    check_setting("MALLOC_MMAP_MAX_=0", "medium 0, large 0", 0, 40);
    check_setting("GLIBC_TUNABLES=glibc.malloc.mmap_threshold=0x10000:glibc.malloc.mmap_max=7", "medium 7,", 0, 40);
    struct child child = run_self("print", STRING_LIST("MALLOC_MMAP_THRESHOLD_=big"));
    CHECK_CHILD(child, contains(child.err, "jmalloc: ignoring MALLOC_MMAP_THRESHOLD_=\"big\""));
}
