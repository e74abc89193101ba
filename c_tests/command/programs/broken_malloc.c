/* An allocator for `jmalloc lab --with`. It never reuses memory, and a few sizes trigger deliberate bugs. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>

enum { VICTIM = 1000, MISALIGNED, OVERLAPPING, NOT_COPIED, REFUSED, FATAL, HEADER = 16 };

static _Alignas(HEADER) char heap[256 << 20];
static char *top = heap, *victim;

void *malloc(size_t size) {
    size_t len = HEADER + (size + HEADER) / HEADER * HEADER;
    if (size == FATAL) raise(SIGKILL);
    if (size == OVERLAPPING) return victim;
    if (size == REFUSED || len > (size_t)(heap + sizeof heap - top)) return NULL;
    *(size_t *)top = size;
    char *block = top + HEADER;
    top += len;
    if (size == VICTIM) victim = block;
    return block + (size == MISALIGNED);
}

void *calloc(size_t count, size_t size) { return malloc(count * size); }

void *realloc(void *block, size_t size) {
    size_t old_size = block ? *(size_t *)((char *)block - HEADER) : 0;
    void *moved = malloc(size);
    if (moved && size != NOT_COPIED) memcpy(moved, block, old_size < size ? old_size : size);
    return moved;
}

void free(void *block) { (void)block; }
