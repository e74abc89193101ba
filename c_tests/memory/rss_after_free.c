/* After 1 GiB of small and medium blocks is freed, the memory is purged without malloc_trim, although a block
   allocated later is still live. RSS falls to 64 MiB or less within one idle second. */
#include "test.h"

enum { LIMIT_MIB = 64 };
static void *blocks[1 << 20];

int main(void) {
    int count = 0;
    for (size_t total = 0, size; total < 1 << 30; total += size) {
        size = 64 << count % 10;
        blocks[count++] = memset(malloc(size), 1, size);
    }
    char *survivor = memset(malloc(32768), 1, 32768);
    for (int i = 0; i < count; i++) free(blocks[i]);
    long resident = wait_for_rss_mib(LIMIT_MIB);
    free(survivor);
    check_at_most("MiB resident", resident, LIMIT_MIB);
}
