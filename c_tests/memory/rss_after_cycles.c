/* Repeatedly allocating and freeing 1 GiB raises neither peak RSS nor the amount retained: after the last
   cycle, the memory is purged without malloc_trim. */
#include "test.h"

enum { CYCLES = 4, SIZE_STEPS = 16, PEAK_LIMIT_MIB = 1280, LIMIT_MIB = 64 };

int main(void) {
    for (int cycle = 0; cycle < CYCLES; cycle++) {
        void *list = NULL;
        for (size_t total = 0, size, i = 0; total < GIB; total += size, i++) {
            size = 64 << i % SIZE_STEPS;
            push_block(&list, allocate_dirty(size));
        }
        free_block_list(list);
    }
    check_at_most("MiB peak", get_peak_rss_mib(), PEAK_LIMIT_MIB);
    check_at_most("MiB resident", wait_for_rss_mib(LIMIT_MIB), LIMIT_MIB);
}
