/* calloc returns zeroed memory when part of a freed block is locked, so that MADV_DONTNEED fails on it. */
#include "test.h"

#define BYTES_PER_SIZE (8 * MIB)
enum { MAX_BLOCKS = 8192 };
static void *blocks[MAX_BLOCKS];

int main(void) {
    for (size_t tier = 0; tier < ARRAY_LENGTH(TIER_SIZES); tier++) {
        size_t size = TIER_SIZES[tier], count = min_size(1 + BYTES_PER_SIZE / size, MAX_BLOCKS);
        allocate_all(blocks, count, size);
        if (mlock((char *)blocks[count / 2] + size / 2, 1) != 0) skip_test("mlock is not permitted");
        free_all(blocks, count);
        malloc_trim(0);
        for (size_t i = 0; i < count; i++)
            CHECK_MSG(is_zero(blocks[i] = calloc(1, size), size), "at %zu bytes", size);
        free_all(blocks, count);
        munlockall();
    }
}
