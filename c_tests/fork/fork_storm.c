/* A child forked while other threads are inside the allocator has a working heap: it can free their blocks
   and allocate at every size. None of 300 children may hang. */
#include "test.h"

#include <stdatomic.h>

enum { THREADS = 4, SLOTS = 512, FORKS = 300 };
static void *_Atomic slots[SLOTS];

static void replace_random_block(unsigned *seed) {
    size_t size = 16 + rand_r(seed) % (16 << rand_r(seed) % 17);
    free(atomic_exchange(&slots[rand_r(seed) % SLOTS], malloc(size)));
}

static void *churn(void *thread_index) {
    for (unsigned seed = (long)thread_index;;) replace_random_block(&seed);
    return NULL;
}

int main(void) {
    pthread_t thread;
    for (long i = 0; i < THREADS; i++) pthread_create(&thread, NULL, churn, (void *)i);
    unsigned done = 0;
    for (int status = 0; done < FORKS; done++) {
        if (fork() == 0) {
            start_watchdog();
            for (int i = 0; i < 300; i++) replace_random_block(&done);
            _exit(0);
        }
        if (wait(&status) < 0 || status != 0) break;
    }
    printf("%u of %d children finished\n", done, FORKS);
    fflush(stdout);
    _exit(done != FORKS);
}
