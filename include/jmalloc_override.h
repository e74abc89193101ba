/* Counts and traces the allocation calls of the files compiled with `-include jmalloc_override.h`,
   over the process's own malloc. Trace lines carry the file and line. Link with libjmalloc.a. */
#ifndef JMALLOC_OVERRIDE_H
#define JMALLOC_OVERRIDE_H
#ifndef __ASSEMBLER__

/* The C library must declare these functions before they become macros. But a source file's own
   `#define _GNU_SOURCE` comes later still, so the declarations are read with every extension on, and
   then the feature macros are put back for the next system header to read afresh. */
#if defined _GNU_SOURCE || defined _FEATURES_H
#include <malloc.h>
#include <stdlib.h>
#else
#define JMALLOC_PRAGMA(text) _Pragma(#text)
#define JMALLOC_FEATURES(action)                                                                    \
    JMALLOC_PRAGMA(action("_GNU_SOURCE")) JMALLOC_PRAGMA(action("_DEFAULT_SOURCE"))                 \
    JMALLOC_PRAGMA(action("_ISOC95_SOURCE")) JMALLOC_PRAGMA(action("_ISOC99_SOURCE"))               \
    JMALLOC_PRAGMA(action("_ISOC11_SOURCE")) JMALLOC_PRAGMA(action("_ISOC2X_SOURCE"))               \
    JMALLOC_PRAGMA(action("_ISOC23_SOURCE")) JMALLOC_PRAGMA(action("_ISOC2Y_SOURCE"))               \
    JMALLOC_PRAGMA(action("_POSIX_SOURCE")) JMALLOC_PRAGMA(action("_POSIX_C_SOURCE"))               \
    JMALLOC_PRAGMA(action("_XOPEN_SOURCE")) JMALLOC_PRAGMA(action("_XOPEN_SOURCE_EXTENDED"))        \
    JMALLOC_PRAGMA(action("_LARGEFILE_SOURCE")) JMALLOC_PRAGMA(action("_LARGEFILE64_SOURCE"))       \
    JMALLOC_PRAGMA(action("_ATFILE_SOURCE")) JMALLOC_PRAGMA(action("_DYNAMIC_STACK_SIZE_SOURCE"))
JMALLOC_FEATURES(push_macro)
#define _GNU_SOURCE
#include <malloc.h>
#include <stdlib.h>
JMALLOC_FEATURES(pop_macro)
#undef _FEATURES_H
#undef JMALLOC_FEATURES
#undef JMALLOC_PRAGMA
#endif

/* The SIMD headers declare posix_memalign again. */
#ifdef __x86_64__
#include <mm_malloc.h>
#endif

#ifdef __cplusplus
#include <cstdlib>
extern "C" {
#endif

void *jmalloc_malloc_at(const char *, int, size_t);
void *jmalloc_calloc_at(const char *, int, size_t, size_t);
void *jmalloc_realloc_at(const char *, int, void *, size_t);
void *jmalloc_reallocarray_at(const char *, int, void *, size_t, size_t);
void *jmalloc_memalign_at(const char *, int, size_t, size_t);
void *jmalloc_aligned_alloc_at(const char *, int, size_t, size_t);
int jmalloc_posix_memalign_at(const char *, int, void **, size_t, size_t);
void *jmalloc_valloc_at(const char *, int, size_t);
void *jmalloc_pvalloc_at(const char *, int, size_t);
void jmalloc_free_at(const char *, int, void *);

#ifdef __cplusplus
}
/* For calls spelled std::malloc. */
namespace std {
using ::jmalloc_aligned_alloc_at;
using ::jmalloc_calloc_at;
using ::jmalloc_free_at;
using ::jmalloc_malloc_at;
using ::jmalloc_realloc_at;
}
#endif

#define malloc(...) jmalloc_malloc_at(__FILE__, __LINE__, __VA_ARGS__)
#define calloc(...) jmalloc_calloc_at(__FILE__, __LINE__, __VA_ARGS__)
#define realloc(...) jmalloc_realloc_at(__FILE__, __LINE__, __VA_ARGS__)
#define reallocarray(...) jmalloc_reallocarray_at(__FILE__, __LINE__, __VA_ARGS__)
#define memalign(...) jmalloc_memalign_at(__FILE__, __LINE__, __VA_ARGS__)
#define aligned_alloc(...) jmalloc_aligned_alloc_at(__FILE__, __LINE__, __VA_ARGS__)
#define posix_memalign(...) jmalloc_posix_memalign_at(__FILE__, __LINE__, __VA_ARGS__)
#define valloc(...) jmalloc_valloc_at(__FILE__, __LINE__, __VA_ARGS__)
#define pvalloc(...) jmalloc_pvalloc_at(__FILE__, __LINE__, __VA_ARGS__)
#define free(...) jmalloc_free_at(__FILE__, __LINE__, __VA_ARGS__)

#endif
#endif
