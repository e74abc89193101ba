/* With M_TRIM_THRESHOLD at INT_MAX, freed memory stays resident until malloc_trim, which returns 1. With a
   threshold of 0, freed memory is purged immediately. */
#include "test.h"

enum { SIZE = 64 << 10, TOTAL_MIB = 256, BLOCKS = (TOTAL_MIB << 20) / SIZE, TOLERANCE_MIB = 8 };
static void *blocks[BLOCKS];

static long measure_rss_after_cycle(int threshold) {
    CHECK(mallopt(M_TRIM_THRESHOLD, threshold) == 1);
    allocate_all(blocks, BLOCKS, SIZE);
    free_all(blocks, BLOCKS);
    return get_rss_mib();
}

int main(void) {
    long before = get_rss_mib();
    long retained_mib = measure_rss_after_cycle(INT_MAX) - before;
    CHECK_MSG(retained_mib >= TOTAL_MIB - TOLERANCE_MIB, "with %ld MiB", retained_mib);
    CHECK(malloc_trim(0) == 1);
    check_at_most("MiB after malloc_trim", get_rss_mib() - before, TOLERANCE_MIB);
    check_at_most("MiB at threshold 0", measure_rss_after_cycle(0) - before, TOLERANCE_MIB);
}
