/* The __libc_* aliases behave like the standard functions, and each set accepts the other's blocks. */
#include "test.h"

int main(void) {
    void *(*libc_malloc)(size_t) = find_export("__libc_malloc");
    void *(*libc_calloc)(size_t, size_t) = find_export("__libc_calloc");
    void *(*libc_realloc)(void *, size_t) = find_export("__libc_realloc");
    void *(*libc_memalign)(size_t, size_t) = find_export("__libc_memalign");
    void *(*libc_valloc)(size_t) = find_export("__libc_valloc");
    void *(*libc_pvalloc)(size_t) = find_export("__libc_pvalloc");
    void (*libc_free)(void *) = find_export("__libc_free");

    void *block = libc_malloc(100);
    fill_pattern(block, 100, 0);
    block = libc_realloc(block, 5000);
    CHECK(matches_pattern(block, 100, 0) && malloc_usable_size(block) >= 5000);
    free(block);

    libc_free(allocate_dirty(300));
    void *blocks[] = {libc_calloc(3, 100), libc_memalign(512, 10), libc_valloc(10), libc_pvalloc(10)};
    CHECK(is_zero(blocks[0], 300));
    CHECK(is_aligned(blocks[1], 512));
    CHECK(is_aligned(blocks[2], get_page_size()));
    CHECK(is_aligned(blocks[3], get_page_size()) && malloc_usable_size(blocks[3]) >= get_page_size());
    free_all(blocks, ARRAY_LENGTH(blocks));
}
