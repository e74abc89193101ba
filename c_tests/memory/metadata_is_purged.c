/* The leak checker's allocation metadata is purged together with the blocks' memory, and the metadata of
   directly mapped blocks uses a bounded amount of address space. */
#include "test.h"

enum { SMALL_BLOCKS = 1 << 21, MAPPINGS = 4, REPLACEMENTS = 20000 };

static void free_many_blocks(void) {
    long before = get_rss_mib();
    void *list = NULL;
    for (int i = 0; i < SMALL_BLOCKS; i++) push_block(&list, allocate_dirty(16));
    free_block_list(list);
    malloc_trim(0);
    check_at_most("MiB resident", get_rss_mib() - before, 8);
}

static void replace_mappings(void) {
    static void *blocks[MAPPINGS];
    uint64_t random = 1;
    CHECK(mallopt(M_MMAP_THRESHOLD, MIB));
    long baseline_mib = 0;
    for (int i = 0; i < REPLACEMENTS; i++) {
        void **block = &blocks[random_below(&random, MAPPINGS)];
        free(*block);
        CHECK((*block = malloc(MIB + random_below(&random, 60 * MIB))));
        if (i == REPLACEMENTS / 4) baseline_mib = read_status_mib("VmPeak:");
    }
    free_all(blocks, MAPPINGS);
    check_at_most("MiB of address space growth", read_status_mib("VmPeak:") - baseline_mib, 256);
}

int main(int argc, char **argv) {
    if (argc > 1) return strcmp(argv[1], "small") == 0 ? free_many_blocks() : replace_mappings(), 0;
    print_message("%s", run_self("small", STRING_LIST("JMALLOC_LEAKS=1")).out);
    print_message("%s", run_self("mappings", STRING_LIST("JMALLOC_LEAKS=1")).out);
}
