/* At every size, a free or realloc of an interior pointer is reported and aborts, whether or not the pointer
   is 16-byte aligned. */
#include "diagnosis.h"

static size_t size;

static void *make_interior_pointer(void *offset) { return expect_reported((char *)malloc(size) + (size_t)offset); }
static void free_inside(void *offset) { free(make_interior_pointer(offset)); }
static void realloc_inside(void *offset) { opaque(realloc(make_interior_pointer(offset), 2 * size)); }

int main(void) {
    for (size_t tier = 0; tier < ARRAY_LENGTH(TIER_SIZES); tier++) {
        size = TIER_SIZES[tier];
        print_message("blocks of %zu bytes\n", size);
        size_t offsets[] = {1, 8, 16, 4 * KIB, 64 * KIB, size / 32 * 16, (size - 1) / 16 * 16, size - 1};
        for (size_t i = 0; i < ARRAY_LENGTH(offsets); i++) {
            if (offsets[i] == 0 || offsets[i] >= size) continue;
            CHECK_DIAGNOSED(free_inside, offsets[i], "interior pointer");
            CHECK_DIAGNOSED(realloc_inside, offsets[i], "interior pointer");
        }
    }
}
