/* Every power-of-two alignment up to 256 MiB is honoured. posix_memalign rejects an invalid alignment without
   writing its result. malloc aligns blocks of 16 bytes or more to 16 bytes. */
#include "test.h"

static int verify_and_free(char *block, size_t alignment, size_t size) {
    if (!block) return 0;
    int is_valid = (uintptr_t)block % alignment == 0 && malloc_usable_size(block) >= size;
    block[0] = block[size - 1] = 1;
    free(block);
    return is_valid;
}

int main(void) {
    size_t page = get_page_size();
    for (size_t size = 16; size < 5000; size++) CHECK(verify_and_free(malloc(size), 16, size));
    for (size_t alignment = 8; alignment <= 256 << 20; alignment *= 2) {
        void *block = NULL;
        CHECK(posix_memalign(&block, alignment, alignment + 1) == 0 &&
              verify_and_free(block, alignment, alignment + 1));
        CHECK(verify_and_free(aligned_alloc(alignment, alignment), alignment, alignment));
        CHECK(verify_and_free(memalign(alignment, 1), alignment, 1));
    }
    CHECK(verify_and_free(aligned_alloc(1, 5), 1, 5));
    CHECK(verify_and_free(aligned_alloc(64, 65), 64, 65));
    CHECK(verify_and_free(valloc(1), page, 1));
    static const size_t invalid_alignments[] = {0, 1, 4, 24, 4097, SIZE_MAX};
    for (size_t i = 0; i < ARRAY_LENGTH(invalid_alignments); i++) {
        void *result = &page;
        CHECK(posix_memalign(&result, invalid_alignments[i], 64) == EINVAL && result == &page);
    }
}
