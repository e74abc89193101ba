/* The number of VMAs does not grow with the number of blocks. With 100,000 blocks of 256 KiB and every other
   one freed, the process has at most 10,000; the default vm.max_map_count is 65,530. */
#include "test.h"

enum { BLOCKS = 100000, SIZE = 256 << 10, LIMIT = 10000 };
static void *blocks[BLOCKS];

static int count_mappings(void) {
    int count = 0;
    FILE *maps = fopen("/proc/self/maps", "r");
    for (int c; (c = getc(maps)) != EOF;) count += c == '\n';
    fclose(maps);
    return count;
}

int main(void) {
    for (int i = 0; i < BLOCKS; i++) {
        if (!(blocks[i] = malloc(SIZE))) return printf("malloc failed at block %d\n", i), 1;
        if (i % 256 == 0 && get_rss_mib() > 1536) return printf("RSS>1.5GiB at block %d\n", i), 1;
    }
    for (int i = 0; i < BLOCKS; i += 2) {
        free(blocks[i]);
        if (i % 256 == 0 && get_rss_mib() > 1536) return printf("RSS>1.5GiB at free %d\n", i), 1;
    }
    int count = count_mappings();
    check_at_most("mappings", count, LIMIT);
}
