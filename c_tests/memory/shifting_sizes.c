/* Memory freed at one size is reused at the next. Each phase allocates 64 MiB in one size, from 64 bytes to 8
   MiB and back, and peak RSS stays near twice that. */
#include "test.h"

#define PHASE_BYTES (64 * MIB)
#define MIN_SIZE 64
#define MAX_SIZE (8 * MIB)
enum { LIMIT_MIB = 144 };

static void run_phase(size_t size) {
    void *list = NULL;
    for (size_t total = 0; total < PHASE_BYTES; total += size) push_block(&list, allocate_dirty(size));
    free_block_list(list);
}

int main(void) {
    for (size_t size = MIN_SIZE; size <= MAX_SIZE; size += size / 2) run_phase(size);
    for (size_t size = MAX_SIZE; size >= MIN_SIZE; size /= 5) run_phase(size);
    check_at_most("MiB peak", get_peak_rss_mib(), LIMIT_MIB);
}
