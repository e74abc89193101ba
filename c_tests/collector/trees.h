/* Helpers for the collector's tests. */
#pragma once
#include "test.h"

#include <jmalloc.h>

#define NO_IPA __attribute__((noipa))

struct node {
    struct node *left, *right;
    uintptr_t tag;
};

static inline struct node *build_tree(int depth, uintptr_t tag, size_t size) {
    struct node *node = jmalloc_gc_malloc(size);
    CHECK(is_aligned(node, 16) && is_zero(node, size));
    node->tag = tag;
    if (depth)
        node->left = build_tree(depth - 1, 2 * tag, size), node->right = build_tree(depth - 1, 2 * tag + 1, size);
    return node;
}

static inline bool is_tree_intact(const struct node *node, int depth, uintptr_t tag) {
    return node && node->tag == tag &&
           (!depth ||
            (is_tree_intact(node->left, depth - 1, 2 * tag) && is_tree_intact(node->right, depth - 1, 2 * tag + 1)));
}
