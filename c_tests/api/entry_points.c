/* The library exports every function that allocates, queries or frees a block, so that no block can pass from
   one allocator to another. */
#include "test.h"

int main(void) {
    static const char *const names[] = {
        "free", "calloc", "realloc", "aligned_alloc", "posix_memalign", "memalign",
        "valloc", "pvalloc", "malloc_usable_size", "__libc_malloc", "__libc_free",
        "__libc_calloc", "__libc_realloc", "__libc_memalign", "__libc_valloc",
        "__libc_pvalloc", "reallocarray", "free_sized", "free_aligned_sized", "cfree",
        "malloc_trim", "mallinfo", "mallinfo2", "malloc_stats", "malloc_info", "mallopt"};
    for (size_t i = 0; i < ARRAY_LENGTH(names); i++) find_export(names[i]);
}
