/* Makes a few hundred small allocations, as a short command does, and prints its resident KiB.
 *
 *   small_process [SEED]
 */
#include "common.h"

enum { BLOCKS = 400, FREE_EVERY = 3, MIN_SIZE = 8, DOUBLINGS = 9, LINE_BYTES = 256 };

/* smaps_rollup walks the page tables, whereas VmRSS can lag by hundreds of KiB. */
static long get_rss_kib(void) {
    FILE *rollup = fopen("/proc/self/smaps_rollup", "r");
    assert(rollup);
    char line[LINE_BYTES];
    long kib = 0;
    while (!kib && fgets(line, sizeof line, rollup)) sscanf(line, "Rss: %ld", &kib);
    fclose(rollup);
    assert(kib);
    return kib;
}

int main(int argc, char **argv) {
    if (argc > 1) seed = strtoull(argv[1], NULL, 0);
    uint64_t state = seed;
    struct marked_block blocks[BLOCKS];
    for (size_t i = 0; i < BLOCKS; i++) {
        size_t size = random_log_uniform(&state, MIN_SIZE, DOUBLINGS);
        blocks[i] = mark_block(malloc(size), size, i);
        if (i % FREE_EVERY == 0) free_marked(&blocks[random_below(&state, i + 1)]);
    }
    printf("%ld\n", get_rss_kib());
    free_all_marked(blocks, BLOCKS);
}
