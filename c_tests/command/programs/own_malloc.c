/* A program with an allocator of its own. */
#include <stddef.h>

void *malloc(size_t size) {
    static _Alignas(16) char heap[1 << 20];
    static size_t used;
    used += (size + 15) / 16 * 16;
    return used <= sizeof heap ? heap + sizeof heap - used : NULL;
}

void free(void *block) { (void)block; }

int main(void) { return !malloc(1); }
