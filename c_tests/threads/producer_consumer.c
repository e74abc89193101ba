/* Memory stays bounded when one thread only allocates and another only frees: about 3 GiB
   passes through a queue that holds a few MiB. */
#include "test.h"

enum { BATCHES = 1500, BATCH = 512, QUEUE = 4, MAX_SIZE_LOG2 = 16, LIMIT_MIB = 64 };
static void *queue[QUEUE][BATCH];
static sem_t filled, emptied;

static void *consume(void *unused) {
    for (size_t batch = 0; batch < BATCHES; batch++) {
        sem_wait(&filled);
        void **blocks = queue[batch % QUEUE];
        for (size_t i = 0; i < BATCH; i++) CHECK(*(size_t *)blocks[i] == batch * BATCH + i);
        free_all(blocks, BATCH);
        sem_post(&emptied);
    }
    return unused;
}

int main(void) {
    uint64_t random = 1;
    sem_init(&filled, 0, 0);
    sem_init(&emptied, 0, QUEUE);
    pthread_t consumer = start_thread(consume, NULL);
    for (size_t batch = 0; batch < BATCHES; batch++) {
        sem_wait(&emptied);
        for (size_t i = 0; i < BATCH; i++) {
            size_t *block = allocate_dirty(sizeof *block + random_size(&random, MAX_SIZE_LOG2));
            *block = batch * BATCH + i;
            queue[batch % QUEUE][i] = block;
        }
        sem_post(&filled);
    }
    join_thread(consumer);
    check_at_most("MiB peak", get_peak_rss_mib(), LIMIT_MIB);
}
