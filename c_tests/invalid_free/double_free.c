/* At every size, a free or realloc of a freed block reports a double free and aborts, whether it follows the
   first free immediately or after many other frees. */
#include "diagnosis.h"

#define OTHER_BYTES (64 * MIB)
enum { MAX_BLOCKS = 10000 };
static void *blocks[MAX_BLOCKS];

static void *allocate_and_free(void *size) {
    void *block = malloc((size_t)size);
    free(opaque(block));
    return block;
}

static void free_twice(void *size) { free(expect_reported(allocate_and_free(size))); }
static void realloc_freed(void *size) { opaque(realloc(expect_reported(allocate_and_free(size)), (size_t)size)); }

static void free_aligned_twice(void *size) {
    void *block = memalign(4 * KIB, (size_t)size);
    free(opaque(block));
    free(expect_reported(block));
}

static void free_after_realloc_to_zero(void *size) {
    void *block = malloc((size_t)size);
    opaque(realloc(opaque(block), 0));
    free(expect_reported(block));
}

static void free_again_after_many(void *size) {
    size_t count = min_size(3 + OTHER_BYTES / (size_t)size, MAX_BLOCKS);
    for (size_t i = 0; i < count; i++) blocks[i] = malloc((size_t)size);
    free_all(blocks, count);
    free(expect_reported(blocks[count / 2]));
}

int main(void) {
    for (size_t i = 0; i < ARRAY_LENGTH(TIER_SIZES); i++) {
        CHECK_DIAGNOSED(free_twice, TIER_SIZES[i], "double free");
        CHECK_DIAGNOSED(realloc_freed, TIER_SIZES[i], "double free");
        CHECK_DIAGNOSED(free_aligned_twice, TIER_SIZES[i], "double free");
        CHECK_DIAGNOSED(free_after_realloc_to_zero, TIER_SIZES[i], "double free");
        CHECK_DIAGNOSED(free_again_after_many, TIER_SIZES[i], "double free");
    }
}
