/* At every size, a double free is reported and aborts, whichever threads make the two calls. */
#include "diagnosis.h"

static void *free_block(void *block) {
    free(block);
    return NULL;
}

static void *allocate(void *size) { return malloc((size_t)size); }

static void free_local_then_remote(void *size) {
    void *block = allocate(size);
    free(opaque(block));
    run_thread(free_block, expect_reported(block));
}

static void free_remote_then_local(void *size) {
    void *block = allocate(size);
    run_thread(free_block, block);
    free(expect_reported(block));
}

static void free_remote_twice(void *size) {
    void *block = allocate(size);
    run_thread(free_block, block);
    run_thread(free_block, expect_reported(block));
}

static void free_after_owner_exits(void *size) {
    void *block = run_thread(allocate, size);
    free(opaque(block));
    free(expect_reported(block));
}

int main(void) {
    /* Later threads reuse this thread's cached stack, so creating them does not reallocate a freed block. */
    run_thread(free_block, NULL);
    for (size_t i = 0; i < ARRAY_LENGTH(TIER_SIZES); i++) {
        CHECK_DIAGNOSED(free_local_then_remote, TIER_SIZES[i], "double free");
        CHECK_DIAGNOSED(free_remote_then_local, TIER_SIZES[i], "double free");
        CHECK_DIAGNOSED(free_remote_twice, TIER_SIZES[i], "double free");
        CHECK_DIAGNOSED(free_after_owner_exits, TIER_SIZES[i], "double free");
    }
}
