/* Under RLIMIT_AS, set before exec or at run time, exhaustion returns ENOMEM and corrupts no block. Memory
   that is then freed is reusable at any other size. */
#include "test.h"

#define LIMIT (256 * MIB)
#define MIN_USABLE (160 * MIB)
enum { LIVE_SIZE = 3000 };

/* Each size reuses the memory freed at the previous one. The order covers small to large, large to small, and
   medium to a single huge block. */
static const size_t SIZES[] = {64, MIB, 200, 20000, MIN_USABLE, 1000, 5 * MIB, 100 * KIB, 40 * MIB, 48};

static void exhaust_with_each_size(void) {
    void *live_block = malloc(LIVE_SIZE);
    fill_pattern(live_block, LIVE_SIZE, 0);
    for (size_t i = 0; i < ARRAY_LENGTH(SIZES); i++) {
        void *list = NULL;
        size_t total = 0;
        errno = 0;
        for (void *block; (block = malloc(SIZES[i])); total += SIZES[i]) push_block(&list, block);
        CHECK(errno == ENOMEM);
        CHECK_MSG(total >= MIN_USABLE, "with %zu MiB in blocks of %zu bytes", total / MIB, SIZES[i]);
        CHECK_ENOMEM(calloc(1, MIN_USABLE));
        CHECK_ENOMEM(aligned_alloc(4 * KIB, MIN_USABLE));
        CHECK_ENOMEM(realloc(opaque(live_block), MIN_USABLE));
        CHECK(matches_pattern(live_block, LIVE_SIZE, 0));
        free_block_list(list);
    }
    free(live_block);
}

int main(int argc, char **argv) {
    (void)argv;
    if (argc > 1) {
        exhaust_with_each_size();
        return 0;
    }
    exercise_all_tiers();
    limit_address_space(LIMIT);
    exhaust_with_each_size();
    run_self("limited from the start", NULL);
}
