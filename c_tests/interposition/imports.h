/* The functions that the library may import. Another preloaded library can wrap any of them. */
#pragma once

/* An allocation may need these. The library binds each to libc's own definition, and never calls a wrapper. */
#define FOR_EACH_BOUND_IMPORT(X)                                                                               \
    X(__errno_location) X(__register_atfork) X(_dl_find_object) X(bcmp) X(clock_gettime) X(dl_iterate_phdr)    \
    X(getauxval) X(memcpy) X(memmove) X(memset) X(pthread_key_create) X(pthread_mutex_consistent)              \
    X(pthread_mutex_init) X(pthread_mutex_trylock) X(pthread_mutex_unlock) X(pthread_mutexattr_init)           \
    X(pthread_mutexattr_setrobust) X(pthread_self) X(pthread_setcancelstate) X(pthread_setspecific)            \
    X(sigaction) X(strerrordesc_np) X(strlen) X(sysconf)

/* Only Rust's panic handler calls these. */
#define FOR_EACH_PANIC_IMPORT(X)                                                                               \
    X(close) X(fstat64) X(getcwd) X(getenv) X(gettid) X(lseek64) X(mmap64) X(munmap) X(open64) X(read)         \
    X(readlink) X(stat64) X(statx) X(syscall) X(write)

/* These are called with no lock held, where an allocation is safe: at start-up, fork and exit, from a failed `new`,
   to find another allocator, and for reports. */
#define OTHER_IMPORTS                                                                                          \
    "_IO_list_lock _IO_list_resetlock _IO_list_unlock "                                                        \
    "__cxa_at_quick_exit __cxa_atexit __cxa_finalize __tls_get_addr abort clone dladdr dladdr1 dlclose "       \
    "dlerror dlsym exit fcloseall fwrite getcontext makecontext pthread_attr_init "                            \
    "pthread_attr_setdetachstate pthread_attr_setstacksize pthread_create quick_exit raise swapcontext"
