/* Linked with -z initfirst, this registers a fork handler before the allocator does, so its handler runs last. */
#include <pthread.h>

void (*last_prepare_handler)(void);

static void run_handler(void) { last_prepare_handler(); }

__attribute__((constructor)) static void register_handler(void) { pthread_atfork(run_handler, 0, 0); }
