/* A thread with a PTHREAD_STACK_MIN stack can start, allocate in every tier, and exit. */
#include "test.h"

static void *run_worker(void *finished) {
    exercise_all_tiers();
    void *block = calloc(1, 8);
    for (size_t i = 0; i < ARRAY_LENGTH(TIER_SIZES); i++) CHECK((block = realloc(block, TIER_SIZES[i])) != NULL);
    free(block);
    free(memalign(MIB, 100));
    CHECK_ENOMEM(malloc(IMPOSSIBLE_SIZE));
    CHECK(mallinfo2().arena > 0);
    malloc_trim(0);
    return finished;
}

int main(void) {
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    CHECK(pthread_attr_setstacksize(&attributes, PTHREAD_STACK_MIN) == 0);
    CHECK(pthread_create(&thread, &attributes, run_worker, "finished") == 0);
    CHECK(contains(join_thread(thread), "finished"));
}
