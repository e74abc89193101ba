/* Counts, reports, hooks, the leak finder and the collector.
   Link with -ljmalloc or libjmalloc.a. Every function is thread-safe. */
#ifndef JMALLOC_H
#define JMALLOC_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Each call counts once, under the function that was called. */
typedef struct jmalloc_counts {
    uint64_t malloc;    /* and C++ new */
    uint64_t calloc;
    uint64_t realloc;   /* and reallocarray */
    uint64_t aligned;   /* posix_memalign and related functions, and aligned new */
    uint64_t free;      /* and delete; not free(NULL) */
    uint64_t free_null;
    uint64_t failed;    /* these also count under their function */
} jmalloc_counts;

/* The calls of every thread, including exited ones, since the process started or was forked. */
jmalloc_counts jmalloc_process_counts(void);

/* The calls of the calling thread. */
jmalloc_counts jmalloc_thread_counts(void);

/* Every call that can allocate a block. */
static __inline__ uint64_t jmalloc_allocations(jmalloc_counts counts) {
    return counts.malloc + counts.calloc + counts.realloc + counts.aligned;
}

typedef enum jmalloc_format { JMALLOC_TEXT, JMALLOC_JSON } jmalloc_format;

/* Prints the report that JMALLOC_STATS prints at exit, to JMALLOC_OUTPUT or stderr. */
void jmalloc_print_report(jmalloc_format format);

/* Either function may be NULL. They run on the thread that made the call, so on many at once, and
   must return normally. They may allocate and free; those calls run no hooks.

   on_allocate runs after a block is allocated, and on_free before it is released. A realloc that succeeds
   runs on_free and then on_allocate, even if the block stays where it is. Calls that fail, and
   free(NULL), run neither. */
typedef struct jmalloc_hooks {
    void (*on_allocate)(void *block, size_t size, void *context);
    void (*on_free)(void *block, void *context);
    void *context;
} jmalloc_hooks;

/* Starts calling `hooks`, on every thread. The struct must stay unchanged until it is removed.
   Returns 0; or EINVAL for NULL, EEXIST if it is installed already, ENOSPC if 8 are. */
int jmalloc_install_hooks(const jmalloc_hooks *hooks);

/* Stops calling `hooks`, and waits until no thread is in them, so that the struct and its context
   can be freed. Called from a hook, it does not wait. Returns 0, or ENOENT if they are not installed. */
int jmalloc_remove_hooks(const jmalloc_hooks *hooks);

/* Checks the allocator's own structures. Returns 0, or prints what is wrong and returns 1. */
int jmalloc_verify_heap(void);

/* Prints the blocks that can no longer be reached, and returns their number; 0 if all are suppressed.
   Returns -1, and prints the reason if some root cannot be scanned or the blocks are another allocator's.
   With JMALLOC_LEAKS=1 the report has stacks. */
long jmalloc_check_leaks(void);

/* Returns a zeroed block that is freed once nothing points into it, or NULL with errno set to ENOMEM. It may
   point to and be pointed to by any memory. It must not be passed to free or realloc. */
void *jmalloc_gc_malloc(size_t size);

/* Collects now, and returns the number of blocks freed. If some root cannot be scanned, it prints the reason,
   frees nothing and returns -1. */
long jmalloc_gc_collect(void);

#ifdef __cplusplus
}
#endif
#endif
