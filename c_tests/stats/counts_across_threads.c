/* Counts are exact across threads. They include exited threads, threads still running at exit, remote frees,
   and calls in the last round of pthread key destructors. */
#include "report.h"

enum { ROUNDS = 10, CONCURRENT_THREADS = 8, CALLS = 5000, MAX_SIZE_LOG2 = 12 };
static int calls;
static void *blocks[CONCURRENT_THREADS][CALLS];
static pthread_barrier_t allocated;
static sem_t asleep;
static pthread_key_t key;

static void late_destructor(void *round) {
    if ((long)round < PTHREAD_DESTRUCTOR_ITERATIONS) pthread_setspecific(key, (char *)round + 1);
    else if (calls > 0) free(calloc(1, 100));
}

static void *exchange_blocks(void *argument) {
    size_t index = (size_t)argument;
    uint64_t random = index;
    pthread_setspecific(key, (void *)1);
    for (int i = 0; i < calls; i++) blocks[index][i] = malloc(random_size(&random, MAX_SIZE_LOG2));
    pthread_barrier_wait(&allocated);
    free_all(blocks[(index + 1) % CONCURRENT_THREADS], calls);
    return NULL;
}

static void *allocate_then_pause(void *unused) {
    for (int i = 0; i < calls; i++) free(memalign(64, 100));
    sem_post(&asleep);
    pause();
    return unused;
}

static void run_threads(void) {
    pthread_key_create(&key, late_destructor);
    pthread_barrier_init(&allocated, NULL, CONCURRENT_THREADS);
    for (int round = 0; round < ROUNDS; round++) {
        pthread_t threads[CONCURRENT_THREADS];
        for (size_t i = 0; i < CONCURRENT_THREADS; i++) threads[i] = start_thread(exchange_blocks, (void *)i);
        for (size_t i = 0; i < CONCURRENT_THREADS; i++) join_thread(threads[i]);
    }
    sem_init(&asleep, 0, 0);
    start_thread(allocate_then_pause, NULL);
    sem_wait(&asleep);
}

int main(int argc, char **argv) {
    if (argc > 1) {
        calls = strcmp(argv[1], "busy") == 0 ? CALLS : 0;
        run_threads();
        return 0;
    }
    long threads = ROUNDS * CONCURRENT_THREADS;
    check_calls(measure_added_calls("busy", "idle"), (struct call_counts){.malloc = threads * CALLS,
                                                                          .calloc = threads,
                                                                          .aligned = CALLS,
                                                                          .free = threads * CALLS + threads + CALLS});
}
