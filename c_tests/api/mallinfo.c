/* mallinfo agrees with mallinfo2, and both count blocks of every tier, including other threads' blocks. */
#include "test.h"

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

#define TOTAL (32 * MIB)
#define TOLERANCE (4 * MIB)

static void *allocate_total(void *size) {
    void *list = NULL;
    for (size_t total = 0; total < TOTAL; total += (size_t)size) push_block(&list, malloc((size_t)size));
    return list;
}

int main(void) {
    for (size_t i = 0; i < ARRAY_LENGTH(TIER_SIZES); i++) {
        long before = get_in_use_bytes();
        void *list = run_thread(allocate_total, (void *)TIER_SIZES[i]);
        CHECK_MSG(get_in_use_bytes() - before >= (long)(TOTAL - TOLERANCE), "at %zu bytes", TIER_SIZES[i]);

        struct mallinfo2 info2 = mallinfo2();
        struct mallinfo info = mallinfo();
        CHECK(info2.arena >= info2.uordblks && info2.arena >= info2.fordblks);
        CHECK((size_t)info.arena == info2.arena && (size_t)info.uordblks == info2.uordblks);
        CHECK((size_t)info.hblks == info2.hblks && (size_t)info.hblkhd == info2.hblkhd);

        free_block_list(list);
        CHECK_MSG(get_in_use_bytes() - before <= (long)TOLERANCE, "at %zu bytes", TIER_SIZES[i]);
    }
}
