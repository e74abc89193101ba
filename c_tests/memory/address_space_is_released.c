/* Under RLIMIT_AS and RLIMIT_DATA, memory that was freed is available to the program's own mmap and threads:
   most of it at once, and nearly all after malloc_trim. */
#include "test.h"

static const size_t SIZES[] = {200, 5000, MIB, 40 * MIB};
#define LIMIT (256 * MIB)

static void *return_at_once(void *unused) { return unused; }

static void check_mapping_fits(size_t size) {
    void *mapping = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK_MSG(mapping != MAP_FAILED, "for %zu MiB, with %ld MiB mapped", size / MIB, read_status_mib("VmSize:"));
    munmap(mapping, size);
}

static void fill_and_free(void *resource) {
    if ((long)resource == RLIMIT_AS) limit_address_space(LIMIT);
    else CHECK(setrlimit(RLIMIT_DATA, &(struct rlimit){LIMIT, LIMIT}) == 0);
    for (size_t i = 0; i < ARRAY_LENGTH(SIZES); i++) {
        void *list = NULL;
        for (size_t total = 0; total < LIMIT / 4 * 3; total += SIZES[i]) push_block(&list, allocate_dirty(SIZES[i]));
        free_block_list(list);
        check_mapping_fits(LIMIT / 4 * 3);
        malloc_trim(0);
        check_mapping_fits(LIMIT / 8 * 7);
        verify_heap_structures();
    }
    /* realloc does not need room for two copies of a block. */
    void *block = allocate_dirty(30 * MIB), *mapping = mmap(NULL, 200 * MIB, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(mapping != MAP_FAILED && realloc(block, 31 * MIB));
    run_thread(return_at_once, NULL);
}

int main(void) {
    for (int i = 0; i < 2; i++) {
        struct child child = run_forked(fill_and_free, (void *)(long)(i ? RLIMIT_AS : RLIMIT_DATA));
        CHECK_CHILD(child, child.status == 0);
    }
}
