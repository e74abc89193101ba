/* When a program replaces only aligned new and delete, the aligned array, sized and nothrow
   forms go through its replacements, and the plain forms do not. */
#include "forms.h"

static volatile int new_calls, delete_calls;

void *operator new(size_t size, std::align_val_t alignment) {
    new_calls++;
    return memalign(size_t(alignment), size);
}

void operator delete(void *block, std::align_val_t alignment) noexcept {
    CHECK(size_t(alignment) == 64);
    delete_calls++;
    free(block);
}

int main() {
    use_aligned_forms(100, 64);
    CHECK_MSG(new_calls == PAIRS && delete_calls == PAIRS, "with %d and %d", new_calls, delete_calls);
    use_plain_forms(100);
    CHECK_MSG(new_calls == PAIRS && delete_calls == PAIRS, "with %d and %d", new_calls, delete_calls);
}
