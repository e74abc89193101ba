/* The program maps the address range that the heap would grow into. The heap then uses other addresses, and
   still detects a double free. */
#include "test.h"

static void free_twice(void *block) {
    free(block);
    free(opaque(block));
}

int main(void) {
    char *first = malloc(1), *reserved = (char *)((uintptr_t)first / (2 * MIB) * (2 * MIB)) + 16 * MIB;
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE;
    if (mmap(reserved, 16 * GIB, PROT_NONE, flags, -1, 0) != reserved) skip_test("the address range is already mapped");

    void *list = NULL;
    for (size_t i = 0; i < 64 * MIB / 96; i++) push_block(&list, allocate_dirty(96));
    CHECK((char *)list > reserved + 16 * GIB || (char *)list < first);
    struct child child = run_forked(free_twice, list);
    CHECK_CHILD(child, contains(child.err, "double free"));

    free_block_list(list);
    int (*verify_heap)(void) = find_export("jmalloc_verify_heap");
    CHECK(verify_heap() == 0);
    check_at_most("MiB resident", wait_for_rss_mib(32), 32);
}
