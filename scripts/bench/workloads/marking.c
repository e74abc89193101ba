/* Links 10 million blocks into a shape, and prints the seconds that one complete scan takes.
 *
 *   LD_PRELOAD=libjmalloc.so marking leaks|collector list|tree|table|shuffled
 */
#include "clock.h"
#include "common.h"

#include <dlfcn.h>

enum { BLOCKS = 10000000, SIZE = 24 };

static void *volatile root;

int main(int argc, char **argv) {
    assert(argc == 3);
    int uses_collector = !strcmp(argv[1], "collector");
    void *(*allocate)(size_t) = uses_collector ? dlsym(RTLD_DEFAULT, "jmalloc_gc_malloc") : malloc;
    long (*scan)(void) = dlsym(RTLD_DEFAULT, uses_collector ? "jmalloc_gc_collect" : "jmalloc_check_leaks");
    void ***blocks = map_table(BLOCKS * sizeof *blocks);
    for (size_t i = 0; i < BLOCKS; i++) blocks[i] = allocate(SIZE);
    uint64_t state = seed;
    for (size_t i = 1; i < BLOCKS && !strcmp(argv[2], "shuffled"); i++) {
        size_t other = random_below(&state, i + 1);
        void **block = blocks[i];
        blocks[i] = blocks[other], blocks[other] = block;
    }
    if (strcmp(argv[2], "table")) {
        size_t children = strcmp(argv[2], "tree") ? 1 : 2;
        for (size_t i = 1; i < BLOCKS; i++) blocks[(i - 1) / children][(i - 1) % children] = blocks[i];
        root = blocks[0];
        munmap(blocks, BLOCKS * sizeof *blocks);
    }
    uint64_t start = get_time_ns();
    assert(scan() == 0);
    printf("%.3f\n", (get_time_ns() - start) / 1e9);
}
