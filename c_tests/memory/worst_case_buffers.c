/* Reusing large buffers of which only a prefix is written does not make the whole heap resident. If the
   program later fills its buffers, RSS is close to their total size. */
#include "test.h"

enum { LIVE = 200, USED = 32 << 10, SPARSE_LIMIT_MIB = 128, FILLED_LIMIT_PERCENT = 135 };

static void *buffers[LIVE];
static size_t sizes[LIVE], live, peak;
static uint64_t state = 1;

static void replace_buffers(int count, bool is_filled) {
    for (int i = 0; i < count; i++) {
        size_t index = random_below(&state, LIVE), min_bytes = 512 * KIB << random_below(&state, 2);
        free(buffers[index]), live -= sizes[index];
        live += sizes[index] = min_bytes + random_below(&state, min_bytes);
        buffers[index] = memset(malloc(sizes[index]), 1, is_filled ? sizes[index] : USED);
        if (live > peak) peak = live;
    }
}

int main(void) {
    replace_buffers(100000, false);
    check_at_most("MiB peak", get_peak_rss_mib(), SPARSE_LIMIT_MIB);
    replace_buffers(4000, true);
    check_at_most("percent of the filled buffers' peak", 100 * get_peak_rss_mib() * MIB / peak, FILLED_LIMIT_PERCENT);
}
