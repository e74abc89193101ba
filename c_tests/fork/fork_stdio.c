/* fork locks libc's list of streams after the prepare handlers have run. It must not deadlock when one thread
   is flushing every stream and another allocates while holding a stream's lock. */
#include "test.h"

static sem_t stream_locked;

static void *allocate_with_stream_locked(void *stream) {
    flockfile(stream);
    sem_post(&stream_locked);
    usleep(300000); /* By now the flush waits for this thread, and the fork for the flush. */
    for (size_t size = 16; size <= 64 << 20; size *= 2) free(malloc(size));
    CHECK(mallinfo2().arena > 0 && dlopen("libc.so.6", RTLD_NOW));
    funlockfile(stream);
    return NULL;
}

static void *flush_all(void *unused) {
    fflush(NULL);
    return unused;
}

int main(void) {
    pthread_t allocator, flusher;
    sem_init(&stream_locked, 0, 0);
    pthread_create(&allocator, NULL, allocate_with_stream_locked, fopen("/dev/null", "w"));
    sem_wait(&stream_locked);
    pthread_create(&flusher, NULL, flush_all, NULL);
    usleep(100000);
    if (fork() == 0) _exit(0);
    int status;
    wait(&status);
    pthread_join(allocator, NULL);
    pthread_join(flusher, NULL);
    printf("%d deadlocks\n", status != 0);
    return status != 0;
}
