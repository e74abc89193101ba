/* calloc returns zeroed memory at every size when it reuses dirty memory: a freed block of the same size, the
   tail of a block that realloc shrank, or memory that remains after malloc_trim. */
#include "test.h"

enum { BLOCKS = 3 };

static void check_callocs(size_t size) {
    void *blocks[BLOCKS];
    for (int i = 0; i < BLOCKS; i++) {
        blocks[i] = calloc(1, size);
        CHECK_MSG(is_zero(blocks[i], size), "at %zu bytes", size);
        memset(blocks[i], 0xff, malloc_usable_size(blocks[i]));
    }
    free_all(blocks, BLOCKS);
}

int main(void) {
    for (size_t size = 1; size <= 40 * MIB; size = get_next_size(size)) {
        free(allocate_dirty(size));
        check_callocs(size);
        if (size > 4 * MIB) continue;
        void *shrunk = realloc(allocate_dirty(3 * size), size);
        check_callocs(size);
        malloc_trim(0);
        check_callocs(size);
        free(shrunk);
    }
}
