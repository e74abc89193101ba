/* One block of each of the 64 small sizes occupies at most 32 pages in total. */
#include "test.h"

int main(void) {
    uintptr_t pages[KIB / 16];
    long page_count = 0;
    for (size_t size = 16; size <= KIB; size += 16) {
        pages[page_count] = (uintptr_t)allocate_dirty(size) / (4 * KIB);
        long index = 0;
        while (pages[index] != pages[page_count]) index++;
        page_count += index == page_count;
    }
    check_at_most("pages for a block of each of 64 sizes", page_count, 32);
}
