/* realloc preserves the contents while a block grows and shrinks in steps, and when it moves between any two
   tiers. After a failed realloc, the block is still live and unchanged. */
#include "test.h"

static void *realloc_and_verify(void *block, size_t old_size, size_t new_size) {
    block = realloc(block, new_size);
    CHECK_MSG(is_aligned(block, 16) && malloc_usable_size(block) >= new_size &&
                  matches_pattern(block, min_size(old_size, new_size), 0),
              "from %zu to %zu bytes", old_size, new_size);
    return block;
}

static void grow_and_shrink(void) {
    void *block = NULL, *neighbours = NULL;
    size_t size = 0;
    for (size_t new_size = 1; new_size <= 40 * MIB; size = new_size, new_size = get_next_size(size)) {
        block = realloc_and_verify(block, size, new_size);
        fill_pattern(block, new_size, 0);
        if (new_size % 3 == 0) push_block(&neighbours, malloc(new_size + sizeof(void *)));
    }
    for (size_t new_size; (new_size = size - 1 - size / 4) > 0; size = new_size)
        block = realloc_and_verify(block, size, new_size);
    free(block);
    free_block_list(neighbours);
}

static void resize_to_each_tier(size_t old_size) {
    void *original = malloc(old_size);
    fill_pattern(original, old_size, 0);
    CHECK_ENOMEM(realloc(opaque(original), IMPOSSIBLE_SIZE));
    CHECK_ENOMEM(reallocarray(opaque(original), opaque_size(SIZE_MAX / 2 + 2), 2));
    CHECK(matches_pattern(original, old_size, 0));
    for (size_t i = 0; i < ARRAY_LENGTH(TIER_SIZES); i++) {
        size_t new_size = TIER_SIZES[i];
        free(realloc_and_verify(memcpy(malloc(old_size), original, min_size(old_size, new_size)), old_size, new_size));
    }
    free(original);
}

int main(void) {
    grow_and_shrink();
    for (size_t i = 0; i < ARRAY_LENGTH(TIER_SIZES); i++) resize_to_each_tier(TIER_SIZES[i]);
}
