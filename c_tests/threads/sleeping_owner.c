/* Remotely freed blocks are reusable while their owner sleeps. A thread allocates 256 MiB and sleeps; the
   main thread frees those blocks and allocates 256 MiB. RSS stays within 352 MiB. */
#include "test.h"

enum { SIZE = 512, BLOCKS = (256 << 20) / SIZE, LIMIT_MIB = 352 };
static void *blocks[BLOCKS];
static sem_t asleep;

static void allocate_blocks(void) {
    for (int i = 0; i < BLOCKS; i++) blocks[i] = memset(malloc(SIZE), 1, SIZE);
}

static void *allocate_then_sleep(void *unused) {
    allocate_blocks();
    sem_post(&asleep);
    pause();
    return unused;
}

int main(void) {
    pthread_t owner;
    sem_init(&asleep, 0, 0);
    pthread_create(&owner, NULL, allocate_then_sleep, NULL);
    sem_wait(&asleep);
    for (int i = 0; i < BLOCKS; i++) free(blocks[i]);
    allocate_blocks();
    long resident = get_rss_mib();
    check_at_most("MiB resident", resident, LIMIT_MIB);
}
