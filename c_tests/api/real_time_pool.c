/* With M_MMAP_MAX at 0 and M_TRIM_THRESHOLD at -1, a program touches and frees a pool of memory. Later
   allocations of any size that fit in the pool cause no page faults. */
#include "test.h"

static const size_t SIZES[] = {16, 100, 1000, 5000, 200 * KIB, 3 * MIB};

static void allocate_and_free(size_t size, size_t total) {
    void *list = NULL;
    for (size_t i = 0; i < total / (size + 16); i++) push_block(&list, i % 2 ? allocate_dirty(size) : calloc(1, size));
    free_block_list(list);
}

static void use_pool(void *pool_size) {
    CHECK(mallopt(M_MMAP_MAX, 0) == 1 && mallopt(M_TRIM_THRESHOLD, -1) == 1);
    free(allocate_dirty((size_t)pool_size));
    long fault_count = count_page_faults();
    for (size_t i = 0; i < ARRAY_LENGTH(SIZES); i++) allocate_and_free(SIZES[i], (size_t)pool_size / 4 * 3);
    free(allocate_dirty((size_t)pool_size / 4 * 3));
    check_at_most("page faults", count_page_faults() - fault_count, 4);

    char *block = malloc(70 * MIB + 1);
    fill_pattern(block, MIB, 1);
    for (size_t size = 90 * MIB; size > 20 * MIB; size -= 17 * MIB + 3)
        CHECK((block = realloc(block, size)) && malloc_usable_size(block) >= size && matches_pattern(block, MIB, 1));
    CHECK(mallinfo2().hblks == 0);
    verify_heap_structures();
}

int main(void) {
    char *page = mmap(NULL, get_page_size(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (madvise(page, get_page_size(), MADV_POPULATE_WRITE) != 0) skip_test("the kernel has no MADV_POPULATE_WRITE");
    for (size_t pool_size = 40 * MIB; pool_size <= 120 * MIB; pool_size *= 3) {
        struct child child = run_forked(use_pool, (void *)pool_size);
        CHECK_CHILD(child, child.status == 0);
        print_message("%s", child.out);
    }
}
