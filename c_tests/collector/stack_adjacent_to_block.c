/* Stale pointers on an exited thread's stack do not hide a leak, even when the kernel has merged the stack's
   mapping with a block's. */
#include "test.h"

static void *leak_block(void *unused) {
    void *volatile copies[64];
    for (size_t i = 0; i < ARRAY_LENGTH(copies); i++) copies[i] = i ? copies[0] : malloc(4321);
    return unused;
}

int main(int argc, char **argv) {
    if (argc < 2) {
        for (const char *const *mode = STRING_LIST("live", "freed"); *mode; mode++) {
            struct child child = run_self(*mode, STRING_LIST("JMALLOC_LEAKS=1"));
            CHECK_CHILD(child, contains(child.err, "leak of 4321 bytes"));
        }
        return 0;
    }
    /* The stack is mapped directly below the last block. Like stacks, mappings under 4 MiB do not use huge
       pages, so the kernel can merge the two. */
    static void *volatile blocks[8];
    for (size_t i = 0; i < ARRAY_LENGTH(blocks); i++) CHECK((blocks[i] = realloc(malloc(2 * KIB), 3 * MIB)));
    run_thread(leak_block, NULL);
    if (strcmp(argv[1], "freed") == 0) free(blocks[ARRAY_LENGTH(blocks) - 1]), blocks[ARRAY_LENGTH(blocks) - 1] = NULL;
}
