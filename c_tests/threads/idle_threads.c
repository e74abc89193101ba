/* Idle threads retain little memory. 500 threads each allocate and free about 1 MiB in mixed sizes, keep 64
   bytes live and sleep. RSS grows by at most 64 MiB, including their stacks. */
#include "test.h"

enum { THREADS = 500, BLOCKS = 320, LIMIT_MIB = 64 };
static sem_t asleep;

static void *allocate_then_sleep(void *unused) {
    void *blocks[BLOCKS], *survivor = memset(malloc(64), 1, 64);
    for (int i = 0; i < BLOCKS; i++) blocks[i] = memset(malloc(16 << i % 11), 1, 16 << i % 11);
    for (int i = 0; i < BLOCKS; i++) free(blocks[i]);
    sem_post(&asleep);
    pause();
    free(survivor);
    return unused;
}

int main(void) {
    sem_init(&asleep, 0, 0);
    long before = get_rss_mib();
    for (int i = 0; i < THREADS && get_rss_mib() < 1500; i++) {
        pthread_t thread;
        if (pthread_create(&thread, NULL, allocate_then_sleep, NULL)) abort();
        sem_wait(&asleep);
    }
    long growth = get_rss_mib() - before;
    check_at_most("MiB growth", growth, LIMIT_MIB);
}
