/* A thread's first allocation may occur in the last round of key destructors, after which no destructor of
   the allocator can run. 5,000 such threads increase RSS by at most 16 MiB. */
#include "test.h"

enum { THREADS = 5000, LIMIT_MIB = 16 };
static pthread_key_t key;

static void destructor(void *value) {
    long round = (long)value;
    if (round < PTHREAD_DESTRUCTOR_ITERATIONS) {
        pthread_setspecific(key, (void *)(round + 1));
        return;
    }
    for (size_t size = 16; size <= 8192; size *= 2) free(memset(malloc(size), 1, size));
}

static void *set_key(void *unused) {
    pthread_setspecific(key, (void *)1);
    return unused;
}

int main(void) {
    free(malloc(1));
    pthread_key_create(&key, destructor);
    long before = get_rss_mib();
    for (int i = 0; i < THREADS; i++) {
        pthread_t thread;
        if (pthread_create(&thread, NULL, set_key, NULL) || pthread_join(thread, NULL)) abort();
        if (i % 100 == 0 && get_rss_mib() > 1024) break;
    }
    long growth = get_rss_mib() - before;
    check_at_most("MiB growth", growth, LIMIT_MIB);
}
