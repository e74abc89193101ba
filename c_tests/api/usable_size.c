/* At every size, each allocation function returns a 16-byte-aligned block of at least the requested size, and
   writing the entire usable size does not corrupt another block. */
#include "test.h"

int main(void) {
    for (size_t size = 0; size <= 40 * MIB; size = get_next_size(size)) {
        void *blocks[] = {malloc(size), calloc(1, size), realloc(NULL, size),
                          reallocarray(NULL, size, 1), realloc(malloc(1), size + 1), memalign(8, size)};
        size_t count = size <= MIB ? ARRAY_LENGTH(blocks) : 2; /* Filling them all would be slow. */
        for (size_t i = 0; i < ARRAY_LENGTH(blocks); i++)
            CHECK_MSG(is_aligned(blocks[i], 16) && malloc_usable_size(blocks[i]) >= size,
                      "for block %zu of %zu bytes", i, size);
        for (size_t i = 0; i < count; i++) fill_pattern(blocks[i], malloc_usable_size(blocks[i]), i);
        for (size_t i = 0; i < count; i++)
            CHECK_MSG(matches_pattern(blocks[i], malloc_usable_size(blocks[i]), i), "at %zu bytes", size);
        free_all(blocks, ARRAY_LENGTH(blocks));
    }
}
