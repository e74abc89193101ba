/* Wraps libc functions with code that allocates. If the allocator then calls a wrapper, the process exits. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>

#include "imports.h"

typedef long function(long, long, long, long, long, long);
static __thread __attribute__((tls_model("initial-exec"))) int is_in_wrapper;
_Atomic long wrapper_call_count;

/* The larger sizes miss the caches and map memory. */
static void allocate_in_wrapper(void) {
    if (is_in_wrapper) __builtin_trap();
    is_in_wrapper = 1;
    for (size_t size = 16; size <= 64 << 20; size *= 4) free(realloc(calloc(1, size), 2 * size));
    is_in_wrapper = 0;
    wrapper_call_count++;
}

#define WRAP(name)                                                                      \
    function wrap_##name __asm__(#name);                                                \
    long wrap_##name(long a, long b, long c, long d, long e, long f) {                  \
        allocate_in_wrapper();                                                          \
        return ((function *)dlsym(RTLD_NEXT, #name))(a, b, c, d, e, f);                 \
    }

FOR_EACH_BOUND_IMPORT(WRAP)
FOR_EACH_PANIC_IMPORT(WRAP)
WRAP(getpid) WRAP(mmap) WRAP(madvise) WRAP(pthread_mutex_lock) WRAP(fstat) WRAP(sched_getaffinity)
