/* jmalloc_check_leaks returns the number of leaked blocks, with or without JMALLOC_LEAKS, and the program
   continues. An unreachable GC block is not a leak, and a reachable one keeps malloc blocks reachable. */
#include "trees.h"

static void **volatile root;

NO_IPA static void allocate(size_t leak_count) {
    root = jmalloc_gc_malloc(64), *root = calloc(1, 10);
    build_tree(5, 1, 32);
    while (leak_count--) opaque(calloc(1, 1001));
}

NO_IPA static void clear_stack(void) { explicit_bzero(alloca(8 * KIB), 8 * KIB); }

int main(int argc, char **argv) {
    if (argc > 1) {
        allocate(0), clear_stack();
        CHECK(jmalloc_check_leaks() == 0);
        free(*root), *root = NULL, allocate(3), clear_stack();
        CHECK(jmalloc_check_leaks() == 3 && waitpid(-1, NULL, WNOHANG) == -1);
        return !argv;
    }
    struct child tracked = run_self("run", STRING_LIST("JMALLOC_LEAKS=1")), untracked = run_self("run", NULL);
    CHECK_CHILD(tracked, count_occurrences(tracked.err, "leak of 3003 bytes in 3 blocks") == 2);
    CHECK_CHILD(untracked, count_occurrences(untracked.err, " bytes in 3 blocks\n") == 1);
}
