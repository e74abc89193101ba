/* After 512 MiB of 16-byte blocks is freed, the blocks and their metadata are purged without malloc_trim. */
#include "test.h"

#define TOTAL (512 * MIB)
enum { SIZE = 16, LIMIT_MIB = 64 };

int main(void) {
    void *list = NULL;
    for (size_t total = 0; total < TOTAL; total += SIZE) push_block(&list, malloc(SIZE));
    CHECK(get_rss_mib() >= (long)(TOTAL / MIB));
    free_block_list(list);
    check_at_most("MiB resident", wait_for_rss_mib(LIMIT_MIB), LIMIT_MIB);
}
