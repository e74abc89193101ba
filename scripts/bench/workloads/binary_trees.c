/* Builds and discards binary trees while one tree stays live, with whichever collector is preloaded.
 *
 *   LD_PRELOAD=libjmalloc.so|libgc.so.1 binary_trees DEPTH
 */
#include "common.h"

#include <dlfcn.h>

enum { MIN_DEPTH = 4 };

struct node { struct node *left, *right; };
static void *(*allocate)(size_t);

static struct node *build_tree(int depth) {
    struct node *node = allocate(sizeof *node);
    if (depth) node->left = build_tree(depth - 1), node->right = build_tree(depth - 1);
    return node;
}

static long count_nodes(const struct node *node) {
    return node->left ? 1 + count_nodes(node->left) + count_nodes(node->right) : 1;
}

int main(int argc, char **argv) {
    allocate = dlsym(RTLD_DEFAULT, "jmalloc_gc_malloc") ?: dlsym(RTLD_DEFAULT, "GC_malloc");
    assert(allocate && argc == 2);
    int depth = atoi(argv[1]);
    long total = count_nodes(build_tree(depth + 1));
    struct node *long_lived = build_tree(depth);
    for (int tree_depth = MIN_DEPTH; tree_depth <= depth; tree_depth += 4)
        for (long trees = 1L << (depth - tree_depth + MIN_DEPTH); trees--;)
            total += count_nodes(build_tree(tree_depth));
    assert(count_nodes(long_lived) == (2L << depth) - 1);
    printf("%ld\n", total);
}
