/* free_sized, free_aligned_sized and cfree free blocks of every tier, and accept NULL. */
#include "test.h"

enum { ALIGNMENT = 256, ROUNDS = 2000, TOLERANCE_BYTES = 16 << 10 };

int main(void) {
    void (*free_sized)(void *, size_t) = find_export("free_sized");
    void (*free_aligned_sized)(void *, size_t, size_t) = find_export("free_aligned_sized");
    void (*cfree)(void *) = find_export("cfree");
    free_sized(NULL, 0);
    free_aligned_sized(NULL, ALIGNMENT, 0);
    cfree(NULL);
    for (size_t i = 0; i < ARRAY_LENGTH(TIER_SIZES); i++) {
        size_t size = TIER_SIZES[i];
        long before = get_in_use_bytes();
        for (int round = 0; round < ROUNDS; round++) {
            free_sized(malloc(size), size);
            free_aligned_sized(aligned_alloc(ALIGNMENT, size), ALIGNMENT, size);
            cfree(malloc(size));
        }
        /* Caches may retain a few blocks. A function that frees nothing leaks ROUNDS of them. */
        long limit = TOLERANCE_BYTES + size * ROUNDS / 4;
        CHECK_MSG(get_in_use_bytes() - before <= limit, "at %zu bytes", size);
    }
}
