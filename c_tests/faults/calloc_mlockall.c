/* calloc returns zeroed memory at every size under mlockall, where MADV_DONTNEED always fails. */
#include "test.h"

static bool can_lock(size_t size) {
    void *range = mmap(NULL, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    bool allowed = mlock2(range, size, MLOCK_ONFAULT) == 0;
    munmap(range, size);
    return allowed;
}

static void check_size(size_t size) {
    free(allocate_dirty(size));
    malloc_trim(0);
    void *block = calloc(1, size);
    CHECK_MSG(is_zero(block, size), "at %zu bytes", size);
    free(block);
}

int main(void) {
    /* The usual limit on locked memory is 8 MiB, which a heap of these sizes exceeds. */
    if (!can_lock(GIB) || mlockall(MCL_CURRENT | MCL_FUTURE) != 0)
        skip_test("locking 1 GiB needs root or a higher RLIMIT_MEMLOCK");
    for (size_t size = 1; size <= 40 * MIB; size = get_next_size(size)) check_size(size);
}
