/* Each block of at least M_MMAP_THRESHOLD bytes has its own mapping: mallinfo2 counts it in hblks, and
   freeing it reduces RSS. A smaller block is not counted in hblks. */
#include "test.h"

#define TOTAL (64 * MIB)
#define MIN_THRESHOLD (192 * KIB)
enum { TOLERANCE_MIB = 4 };
static void *blocks[TOTAL / MIN_THRESHOLD];

static void check_threshold(void *argument) {
    size_t threshold = (size_t)argument, count = TOTAL / threshold;
    CHECK(mallopt(M_MMAP_THRESHOLD, threshold) == 1);
    struct mallinfo2 before = mallinfo2();
    allocate_all(blocks, count, threshold);
    CHECK(mallinfo2().hblks == before.hblks + count);
    CHECK(mallinfo2().hblkhd >= before.hblkhd + count * threshold);

    long resident = get_rss_mib();
    free_all(blocks, count);
    CHECK(resident - get_rss_mib() >= (long)(count * threshold / MIB) - TOLERANCE_MIB);
    CHECK(mallinfo2().hblks == before.hblks && mallinfo2().hblkhd == before.hblkhd);

    void *below = allocate_dirty(threshold / 2);
    CHECK(mallinfo2().hblks == before.hblks);
    free(below);
}

int main(void) {
    for (size_t threshold = MIN_THRESHOLD; threshold <= 16 * MIB; threshold *= 4) {
        struct child child = run_forked(check_threshold, (void *)threshold);
        CHECK_MSG(child.status == 0, "at %zu bytes: %s%s", threshold, child.out, child.err);
    }
}
