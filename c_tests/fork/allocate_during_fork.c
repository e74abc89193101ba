/* fork waits for a thread after the allocator's handler has run, as it does for glibc's own locks. Meanwhile the
   thread can allocate, resize and free at every size, and start and join a thread, in every mode. No call is
   miscounted, and no block is lost. */
#include "test.h"

#include <jmalloc.h>

enum { BLOCK_COUNT = 2000, ROUND_COUNT = 2 };
static void *old_blocks[BLOCK_COUNT], *new_blocks[BLOCK_COUNT];
static sem_t is_ready, is_forking, is_done;

static size_t get_size(size_t index) { return index < ARRAY_LENGTH(TIER_SIZES) ? TIER_SIZES[index] : 8 + index * 3; }

static void *allocate_with_pattern(size_t index) {
    void *block = index % 3 == 0   ? malloc(get_size(index))
                  : index % 3 == 1 ? calloc(1, get_size(index))
                                   : aligned_alloc(256, get_size(index));
    size_t size = min_size(get_size(index), 4 * KIB);
    CHECK_MSG(block && (index % 3 != 1 || is_zero(block, size)), "for block %zu", index);
    fill_pattern(block, size, index);
    return block;
}

/* This thread cannot get a heap of its own until the fork ends. */
static void *exercise_in_thread(void *unused) {
    __typeof__(&jmalloc_thread_counts) get_counts = FIND_EXPORT(jmalloc_thread_counts);
    jmalloc_counts before = get_counts();
    free(opaque(malloc(1)));
    CHECK(get_counts().malloc == before.malloc + 1 && get_counts().free == before.free + 1);
    exercise_all_tiers();
    return unused;
}

static void *allocate_during_fork(void *unused) {
    free(malloc(1));
    sem_post(&is_ready);
    sem_wait(&is_forking);
    __typeof__(&jmalloc_thread_counts) get_counts = FIND_EXPORT(jmalloc_thread_counts);
    uint64_t free_count = get_counts().free;
    for (size_t i = 0; i < BLOCK_COUNT; i++) {
        if (i % 2) CHECK((old_blocks[i] = realloc(old_blocks[i], 2 * get_size(i))));
        CHECK_MSG(matches_pattern(old_blocks[i], min_size(get_size(i), 4 * KIB), i), "for block %zu", i);
        new_blocks[i] = allocate_with_pattern(i);
    }
    free_all(old_blocks, BLOCK_COUNT);
    CHECK(get_counts().free - free_count == BLOCK_COUNT);
    run_thread(exercise_in_thread, NULL);
    malloc_trim(0);
    sem_post(&is_done);
    return unused;
}

static void wait_for_thread(void) { sem_post(&is_forking), sem_wait(&is_done); }

static void run_rounds(void) {
    *(void (**)(void))dlsym(RTLD_DEFAULT, "last_prepare_handler") = wait_for_thread;
    for (int round = 0; round < ROUND_COUNT; round++) {
        for (size_t i = 0; i < BLOCK_COUNT; i++) old_blocks[i] = allocate_with_pattern(i);
        pthread_t thread = start_thread(allocate_during_fork, NULL);
        sem_wait(&is_ready);
        pid_t pid = fork();
        if (pid != 0) join_thread(thread);
        for (size_t i = 0; i < BLOCK_COUNT; i++) CHECK(matches_pattern(new_blocks[i], min_size(get_size(i), 4 * KIB), i));
        free_all(new_blocks, BLOCK_COUNT);
        exercise_all_tiers();
        verify_heap_structures();
        if (pid == 0) _exit(0);
        CHECK(wait_for_child(pid) == 0);
    }
}

int main(int argc, char **argv) {
    if (argc > 1) {
        run_rounds();
        malloc_trim(0);
        if (strcmp(argv[1], "default") == 0) check_at_most("KiB in the heap", (mallinfo2().arena + mallinfo2().hblkhd) / KIB, 512);
        return 0;
    }
    const char *preload = get_plugin_preload();
    run_self("default", STRING_LIST(preload));
    const char *const *modes = STRING_LIST("JMALLOC_LEAKS=1", "JMALLOC_CHECK=1", "JMALLOC_CHECK=guard", "JMALLOC_LIMIT=8G",
                                           "JMALLOC_PROFILE=profile", "JMALLOC_BACKEND=system", "MALLOC_PERTURB_=7");
    for (; *modes; modes++) {
        struct child child = run_self("mode", STRING_LIST(preload, *modes));
        CHECK_MSG(!*child.err, "with %s: %s", *modes, child.err);
    }
    run_self("mode", STRING_LIST(preload, "JMALLOC_TRACE=1", "JMALLOC_OUTPUT=trace"));
    run_self("mode", STRING_LIST(preload, "JMALLOC_LIMIT=8G", "JMALLOC_BACKEND=system"));
}
