/* Two threads free or resize one block outside the slabs at the same instant. One of them is always stopped. */
#include "test.h"

#include <stdatomic.h>

enum { ATTEMPT_COUNT = 60 };
static const size_t SIZES[] = {5000, 300 * KIB, 40 * MIB};
static atomic_int ready_count;
static void *block;
static size_t size;
static bool should_resize;

static void *free_when_ready(void *is_second) {
    for (int i = 0; i < 20; i++) free(malloc(size)); /* This gives the thread's cache room for the block. */
    void *kept = malloc(size);
    for (ready_count++; ready_count < 2;) {}
    if (is_second && should_resize) return realloc(block, 64 * MIB);
    free(block);
    return kept;
}

static void race_two_threads(void *unused) {
    block = malloc(size);
    opaque(malloc(size));
    pthread_t thread = start_thread(free_when_ready, &block);
    free_when_ready(unused);
    join_thread(thread);
}

int main(void) {
    for (int attempt = 0; attempt < ATTEMPT_COUNT * (int)ARRAY_LENGTH(SIZES); attempt++) {
        size = SIZES[attempt % ARRAY_LENGTH(SIZES)];
        /* A mapping that is resized in place is still there for a free that comes second. */
        should_resize = attempt % 2 && size < 32 * MIB;
        struct child child = run_forked(race_two_threads, NULL);
        CHECK_CHILD(child, WIFSIGNALED(child.status) && WTERMSIG(child.status) == SIGABRT);
        CHECK_CHILD(child, contains(child.err, "double free"));
    }
}
