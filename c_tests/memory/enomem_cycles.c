/* A failed mmap makes the allocator unmap its free memory. A program that does this repeatedly, with a few
   long-lived blocks, must reuse the same addresses, so that the page map does not grow. */
#include "test.h"

enum { CYCLES = 400, BLOCKS = 48, SURVIVORS = 4 };

int main(void) {
    static void *blocks[BLOCKS], *survivors[SURVIVORS];
    uint64_t random = 1;
    long mapped = 0, resident = 0;
    limit_address_space(read_status_mib("VmSize:") * MIB + 4 * GIB);
    for (int cycle = 0; cycle < CYCLES; cycle++) {
        for (int i = 0; i < BLOCKS; i++) CHECK((blocks[i] = malloc(KIB + random_below(&random, 4 * MIB))));
        void **old = &survivors[random_below(&random, SURVIVORS)], **new = &blocks[random_below(&random, BLOCKS)];
        free(*old);
        *old = *new, *new = NULL;
        free_all(blocks, BLOCKS);
        CHECK_ENOMEM(malloc(8 * GIB));
        if (cycle == CYCLES / 4) mapped = read_status_mib("VmSize:"), resident = get_rss_mib();
    }
    check_at_most("MiB of RSS growth", get_rss_mib() - resident, 2);
    check_at_most("MiB of address space growth", read_status_mib("VmSize:") - mapped, 32);
}
