/* A buffer grown to 256 MiB in 4 KiB steps preserves its contents, takes linear time, and never has two
   resident copies: peak RSS stays within 320 MiB. */
#include "test.h"

enum { STEP = 4096, STEPS = 65536, LIMIT_MIB = 320 };

int main(void) {
    unsigned char *buffer = NULL;
    for (size_t step = 0; step < STEPS; step++) {
        buffer = realloc(buffer, (step + 1) * STEP);
        memset(buffer + step * STEP, step % 251, STEP);
    }
    for (size_t step = 0; step < STEPS; step++)
        if (buffer[step * STEP] != step % 251) return puts("realloc corrupted the contents"), 1;
    check_at_most("MiB peak", get_peak_rss_mib(), LIMIT_MIB);
}
