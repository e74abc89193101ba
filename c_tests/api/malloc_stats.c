/* malloc_stats prints glibc's "system bytes" and "in use bytes" lines to stderr, for the library's heap. */
#include "test.h"

enum { SIZE = 1000, BLOCKS = 20000, TOTAL = SIZE * BLOCKS };
static void *blocks[BLOCKS];

static void print_stats(void *unused) {
    (void)unused;
    allocate_all(blocks, BLOCKS, SIZE);
    free(malloc(100 * MIB));
    malloc_stats();
}

int main(void) {
    struct child child = run_forked(print_stats, NULL);
    CHECK_CHILD(child, child.status == 0 && child.out[0] == '\0');
    long system = parse_number_after(child.err, "system bytes     =");
    long in_use = parse_number_after(child.err, "in use bytes     =");
    CHECK_CHILD(child, strstr(child.err, "Arena 0:\n") == child.err && contains(child.err, "Total (incl. mmap):\n"));
    /* These are peaks, so they include the mapping that has been freed. */
    CHECK_CHILD(child, parse_number_after(child.err, "\nmax mmap regions =") == 1);
    CHECK_CHILD(child, parse_number_after(child.err, "\nmax mmap bytes   =") == (long)(100 * MIB));
    CHECK_CHILD(child, TOTAL <= in_use && in_use <= 2 * TOTAL && in_use <= system);
}
