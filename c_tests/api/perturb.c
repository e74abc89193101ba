/* M_PERTURB, MALLOC_PERTURB_ and the tunable fill freed blocks with a byte, and new ones with its complement. */
#include "test.h"

enum { FREED = 0xa5, NEW = 0x5a };

static bool is_filled(const void *block, size_t size, uint8_t byte) {
    const uint8_t *bytes = block;
    return bytes[0] == byte && memcmp(bytes, bytes + 1, size - 1) == 0;
}

static void check_fills(void) {
    for (size_t size = 24; size <= MIB; size *= 3) {
        char *block = malloc(size), *aligned = memalign(256, size), *zeroed = calloc(1, size);
        CHECK_MSG(is_filled(block, size, NEW) && is_filled(aligned, size, NEW) && is_zero(zeroed, size), "at %zu", size);
        size_t usable_size = malloc_usable_size(zeroed);
        char *grown = realloc(opaque(zeroed), 4 * size);
        CHECK_MSG(is_zero(grown, size) && is_filled(grown + usable_size, 4 * size - usable_size, NEW), "at %zu", size);
        free(opaque(block));
        CHECK_MSG(is_filled(block, size, FREED) && is_filled(zeroed, size, FREED), "at %zu", size);
        free(aligned), free(grown);
    }
}

int main(int argc, char **argv) {
    (void)argv;
    if (argc > 1) return check_fills(), 0;
    run_self("variable", STRING_LIST("MALLOC_PERTURB_=165"));
    run_self("tunable", STRING_LIST("GLIBC_TUNABLES=glibc.malloc.check=0:glibc.malloc.perturb=0xa5"));
    CHECK(mallopt(M_PERTURB, FREED) == 1);
    check_fills();
    CHECK(mallopt(M_PERTURB, 0) == 1);
    char *block = memset(malloc(100), 1, 100);
    free(opaque(block));
    CHECK(is_filled(block, 100, 1));
}
