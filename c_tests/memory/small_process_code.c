/* A process that allocates one block of each small size, and a few medium blocks, has at most 160 KiB of
   the library's code resident. This guards the hot/cold code split in exports/layout.ld. */
#include "test.h"

static long get_resident_code_kib(void) {
    FILE *smaps = fopen("/proc/self/smaps", "r");
    CHECK(smaps);
    char line[PATH_MAX + 128];
    long total = 0, kib;
    for (bool is_library_code = false; fgets(line, sizeof line, smaps);)
        if (line[strcspn(line, "- ")] == '-') is_library_code = contains(line, "xp ") && contains(line, "/libjmalloc");
        else if (is_library_code && sscanf(line, "Rss: %ld", &kib) == 1) total += kib;
    fclose(smaps);
    return total;
}

int main(void) {
    for (size_t size = 16; size <= KIB; size += 16) allocate_dirty(size);
    free(realloc(calloc(1, 5000), 9000));
#if !defined(__x86_64__)
    skip_test("the limit on resident code applies only to x86-64");
#endif
    if (system("readelf -p .comment \"$TEST_LIBRARY\" | grep -q LLD") != 0)
        skip_test("the library was not linked by lld, so its cold code has no separate segment");
    check_at_most("KiB of the library's code resident", get_resident_code_kib(), 160);
}
