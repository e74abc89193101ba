/* A free or realloc of a pointer that malloc never returned is reported and aborts. The library must not
   dereference the pointer, which may be unmapped. */
#include "diagnosis.h"

static void free_address(void *address) { free(expect_reported(address)); }
static void realloc_address(void *address) { opaque(realloc(expect_reported(address), 100)); }

static char *map_region(int protection) {
    char *range = mmap(NULL, MIB, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(range != MAP_FAILED);
    return range;
}

int main(void) {
    static _Alignas(16) char in_static[64];
    _Alignas(16) char on_stack[64] = "";
    char *live = allocate_dirty(64);
    char *live_with_high_bit = (char *)((uintptr_t)live | (uintptr_t)1 << 52);
    void *addresses[] = {on_stack,
                         in_static,
                         map_region(PROT_READ | PROT_WRITE),
                         map_region(PROT_NONE) + 16,
                         (void *)1,
                         (void *)16,
                         (void *)0xdeadbeef0,
                         (void *)(1UL << 47),
                         (void *)-16L,
                         live_with_high_bit};
    for (size_t i = 0; i < ARRAY_LENGTH(addresses); i++) {
        CHECK_DIAGNOSED(free_address, addresses[i], "foreign pointer");
        CHECK_DIAGNOSED(realloc_address, addresses[i], "foreign pointer");
    }
    free(live);
}
