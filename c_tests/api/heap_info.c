/* mallinfo2 describes the library's heap: its in-use byte count increases by about 64 MiB when 64 MiB is
   allocated, and decreases again when the blocks are freed. */
#include "test.h"

enum { BLOCKS = 65536, SIZE = 1024 };
static void *blocks[BLOCKS];

int main(void) {
    long before = get_in_use_bytes() >> 20;
    for (int i = 0; i < BLOCKS; i++) blocks[i] = malloc(SIZE);
    long increase = (get_in_use_bytes() >> 20) - before;
    for (int i = 0; i < BLOCKS; i++) free(blocks[i]);
    long remaining = (get_in_use_bytes() >> 20) - before;
    printf("%ld MiB increase, %ld MiB remaining\n", increase, remaining);
    return increase < 60 || increase > 84 || remaining > 4;
}
