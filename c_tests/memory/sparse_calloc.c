/* Only the written pages of a huge calloc become resident, even when it is repeated. In each of three rounds,
   one byte in every 2 MiB of a 512 MiB block is written; RSS stays within 32 MiB. */
#include "test.h"

enum { SIZE = 512 << 20, STRIDE = 2 << 20, LIMIT_MIB = 32 };

int main(void) {
    long peak = 0;
    for (int round = 0; round < 3; round++) {
        char *table = calloc(1, SIZE);
        for (size_t offset = 0; offset < SIZE; offset += STRIDE)
            if (table[offset]++ != 0) return puts("calloc returned non-zero memory"), 1;
        if (get_rss_mib() > peak) peak = get_rss_mib();
        free(table);
    }
    check_at_most("MiB peak", peak, LIMIT_MIB);
}
