/* Loading many libraries with thread-local data makes the loader call malloc from inside
   __tls_get_addr. The allocator must not recurse, even in a thread that never used it. */
#include "test.h"

enum { COPIES = 24 };
static void *(*tls_getters[COPIES])(void);
static pthread_barrier_t loaded;

static void *load_copy(const char *original) {
    char path[64];
    int copy_fd = memfd_create("copy", 0);
    copy_file(original, copy_fd);
    snprintf(path, sizeof path, "/proc/self/fd/%d", copy_fd);
    void *library = dlopen(path, RTLD_NOW);
    return library ? dlsym(library, "__cxa_get_globals") : NULL;
}

static void *touch_all(void *unused) {
    pthread_barrier_wait(&loaded);
    free(malloc(100));
    for (int i = 0; i < COPIES; i++) tls_getters[i]();
    return unused;
}

int main(void) {
    pthread_t thread;
    pthread_barrier_init(&loaded, NULL, 2);
    pthread_create(&thread, NULL, touch_all, NULL);
    Dl_info info;
    void *runtime = dlopen("libstdc++.so.6", RTLD_NOW);
    if (!runtime || !dladdr(dlsym(runtime, "__cxa_get_globals"), &info)) abort();
    for (int i = 0; i < COPIES; i++)
        if (!(tls_getters[i] = load_copy(info.dli_fname))) abort();
    touch_all(NULL);
    pthread_join(thread, NULL);
    printf("%d libraries used\n", COPIES);
    return 0;
}
