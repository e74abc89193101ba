/* Zero, overflowing and unsatisfiable sizes behave as in glibc: size 0 returns a unique pointer, a failure
   returns NULL with ENOMEM, and a failed realloc preserves the original block. */
#include "test.h"

int main(void) {
    static volatile size_t oversized[] = {SIZE_MAX, SIZE_MAX - 4096, PTRDIFF_MAX + 1UL, 1UL << 60};
    static volatile size_t overflows_when_squared = 1UL << 32;
    void *empty = malloc(0);
    CHECK(empty != NULL && empty != malloc(0));
    CHECK(calloc(0, 8) != NULL && calloc(8, 0) != NULL);
    CHECK(realloc(NULL, 0) != NULL && reallocarray(NULL, 0, 8) != NULL);
    CHECK(realloc(malloc(8), 0) == NULL);
    CHECK(malloc_usable_size(NULL) == 0);
    static char *volatile live_block;
    live_block = strdup("still here");
    for (int i = 0; i < 4; i++) {
        CHECK_ENOMEM(malloc(oversized[i]));
        CHECK_ENOMEM(calloc(1, oversized[i]));
        CHECK_ENOMEM(realloc(opaque(live_block), oversized[i]));
        CHECK_ENOMEM(memalign(4096, oversized[i]));
        CHECK_ENOMEM(pvalloc(oversized[i]));
    }
    CHECK_ENOMEM(calloc(overflows_when_squared, overflows_when_squared));
    CHECK_ENOMEM(reallocarray(opaque(live_block), overflows_when_squared, overflows_when_squared));
    CHECK(strcmp(live_block, "still here") == 0);
}
