/* An allocator that, like mimalloc, serves strdup, strndup and realpath from its own heap. */
#include <stddef.h>

static char heap[64] = "foreign";

void *malloc(size_t size) { return size <= sizeof heap ? heap : NULL; }
char *strdup(const char *text) { return text ? heap : NULL; }
char *strndup(const char *text, size_t size) { return text && size ? heap : NULL; }
char *realpath(const char *path, char *result) { return path && !result ? heap : NULL; }
