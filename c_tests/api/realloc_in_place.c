/* realloc to the current size does not move a block. A single growing buffer usually extends in place, even
   when each step exceeds the rounding of any size class. */
#include "test.h"

int main(void) {
    size_t size = 2 * KIB;
    void *block = malloc(size);
    int steps = 0, moves = 0;
    for (; size < 16 * MIB; steps++) {
        void *before = opaque(block);
        size += size / 4;
        CHECK((block = realloc(block, size)) != NULL);
        moves += block != before;
    }
    free(block);

    for (size_t i = 0; i < ARRAY_LENGTH(TIER_SIZES); i++) {
        block = malloc(TIER_SIZES[i]);
        CHECK_MSG(realloc(opaque(block), TIER_SIZES[i]) == block, "at %zu bytes", TIER_SIZES[i]);
        free(block);
    }
    check_at_most("moves", moves, steps / 2);
}
