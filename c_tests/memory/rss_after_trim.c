/* After 1 GiB of small and medium blocks is freed, malloc_trim(0) immediately reduces RSS to 64 MiB or less,
   although one block in a thousand is still live. */
#include "test.h"

enum { LIMIT_MIB = 64 };
static void *blocks[1 << 20];

int main(void) {
    int count = 0;
    for (size_t total = 0, size; total < 1 << 30; total += size) {
        size = 64 << count % 10;
        blocks[count++] = memset(malloc(size), 1, size);
    }
    for (int i = 0; i < count; i++)
        if (i % 1001 != 0) free(blocks[i]);
    malloc_trim(0);
    long resident = get_rss_mib();
    check_at_most("MiB resident", resident, LIMIT_MIB);
}
