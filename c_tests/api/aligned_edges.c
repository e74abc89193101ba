/* The aligned allocation functions handle edge cases as glibc does, and realloc accepts their blocks. */
#include "test.h"

int main(void) {
    /* memalign rounds an alignment up to a power of two, and rejects one that it cannot round. */
    CHECK(is_aligned(memalign(opaque_size(48), 10), 64));
    CHECK(is_aligned(memalign(opaque_size(0), 10), 16));
    CHECK(memalign(opaque_size(SIZE_MAX), 10) == NULL && errno == EINVAL);

    /* aligned_alloc accepts only a power of two, as in glibc 2.38 and later. */
    for (size_t alignment = 0; alignment <= 96; alignment += 3) {
        errno = 0;
        CHECK_MSG(aligned_alloc(opaque_size(alignment), 96) == NULL && errno == EINVAL, "at %zu", alignment);
    }
    CHECK(aligned_alloc(opaque_size(1), 10));

    CHECK(is_aligned(memalign(64, 0), 64) && is_aligned(valloc(0), get_page_size()));
    CHECK(malloc_usable_size(pvalloc(get_page_size() + 1)) >= 2 * get_page_size());

    void *block = &block;
    CHECK(posix_memalign(&block, 64, IMPOSSIBLE_SIZE) == ENOMEM && block == &block);
    CHECK(posix_memalign(&block, IMPOSSIBLE_SIZE, 64) == ENOMEM && block == &block);
    CHECK_ENOMEM(aligned_alloc(64, opaque_size(SIZE_MAX - 63)));
    CHECK_ENOMEM(valloc(opaque_size(SIZE_MAX)));

    for (size_t alignment = 32; alignment <= 4 * MIB; alignment *= 2) {
        for (size_t size = 24; size <= 2 * MIB; size *= 4) {
            block = aligned_alloc(alignment, size);
            CHECK(is_aligned(block, alignment));
            fill_pattern(block, size, 0);
            block = realloc(block, 3 * size);
            CHECK_MSG(matches_pattern(block, size, 0), "at %zu bytes aligned to %zu", size, alignment);
            free(block);
        }
    }
}
