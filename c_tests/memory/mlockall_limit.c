/* An unprivileged process with the default RLIMIT_MEMLOCK can lock its memory before or after it first allocates,
   or after it has freed more than the limit. It can then use 3 MiB of the limit at any size. */
#include "test.h"

static const size_t SIZES[] = {100, 3000, 100 * KIB, MIB};
enum scenario { BEFORE_MALLOC, AFTER_MALLOC, AFTER_LARGE_FREE };

static void *allocate_and_pause(void *is_ready) {
    free(allocate_dirty(100));
    sem_post(is_ready);
    pause();
    return NULL;
}

static void start_small_threads(void) {
    static sem_t is_ready;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, PTHREAD_STACK_MIN);
    for (size_t stack_bytes = 0; stack_bytes < MIB; stack_bytes += PTHREAD_STACK_MIN, sem_wait(&is_ready))
        CHECK(pthread_create(&(pthread_t){0}, &attributes, allocate_and_pause, &is_ready) == 0);
}

static void lock_and_allocate(enum scenario scenario) {
    struct rlimit limit = {8 * MIB, 8 * MIB};
    CHECK(setrlimit(RLIMIT_MEMLOCK, &limit) == 0);
    if (geteuid() == 0) CHECK(setuid(65534) == 0);
    void *list = NULL;
    if (scenario == AFTER_MALLOC) free(malloc(100));
    for (int i = 0; scenario == AFTER_LARGE_FREE && i < 300; i++) push_block(&list, allocate_dirty(100 * KIB));
    free_block_list(list);
    CHECK(mlockall(MCL_CURRENT | MCL_FUTURE) == 0);
    for (size_t i = 0; i < ARRAY_LENGTH(SIZES); i++) {
        size_t total = 0;
        list = NULL;
        for (void *block; total < 16 * MIB && (block = malloc(SIZES[i])); total += SIZES[i]) push_block(&list, block);
        CHECK_MSG(3 * MIB <= total && total < 8 * MIB, "with %zu bytes in blocks of %zu", total, SIZES[i]);
        free_block_list(list);
    }
    start_small_threads();
}

int main(int argc, char **argv) {
    if (argc > 1) return lock_and_allocate(atoi(argv[1])), 0;
    struct rlimit limit;
    if (geteuid() != 0 && getrlimit(RLIMIT_MEMLOCK, &limit) == 0 && limit.rlim_max < 8 * MIB)
        skip_test("the hard RLIMIT_MEMLOCK is below 8 MiB");
    for (const char *const *scenario = STRING_LIST("0", "1", "2"); *scenario; scenario++) run_self(*scenario, NULL);
}
