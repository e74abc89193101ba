/* A thread's blocks stay valid, and can be resized and freed, through every round of its key
   destructors. So do the main thread's in exit handlers and ELF destructors. */
#include "test.h"

enum { THREADS = 200, SIZE = 500 };
static pthread_key_t key;
static _Thread_local int rounds;
static int finished;
static void *exit_block;

static void *allocate_patterned(void) {
    void *block = malloc(SIZE);
    fill_pattern(block, SIZE, 0);
    return block;
}

static void *grow_block(void *block, size_t size) {
    CHECK((block = realloc(block, size)) && matches_pattern(block, SIZE, 0));
    return block;
}

static void key_destructor(void *block) {
    block = grow_block(block, (size_t)SIZE << 3 * ++rounds);
    if (rounds < PTHREAD_DESTRUCTOR_ITERATIONS) {
        pthread_setspecific(key, block);
        return;
    }
    free(block);
    finished++;
}

static void *set_key(void *unused) {
    pthread_setspecific(key, allocate_patterned());
    return unused;
}

__attribute__((destructor)) static void resize_at_exit(void) {
    exit_block = grow_block(exit_block, 2 * malloc_usable_size(exit_block));
    exercise_all_tiers();
}

int main(void) {
    exit_block = allocate_patterned();
    atexit(resize_at_exit);
    pthread_key_create(&key, key_destructor);
    for (int i = 0; i < THREADS; i++) run_thread(set_key, NULL);
    CHECK(finished == THREADS);
}
