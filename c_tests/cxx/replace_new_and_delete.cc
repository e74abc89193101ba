/* When a program replaces only plain new and delete, the array, sized and nothrow forms go
   through its replacements, and the aligned forms do not. */
#include "forms.h"

#pragma GCC diagnostic ignored "-Wsized-deallocation"

static volatile int new_calls, delete_calls;

void *operator new(size_t size) {
    new_calls++;
    return malloc(size);
}

void operator delete(void *block) noexcept {
    delete_calls++;
    free(block);
}

int main() {
    new_calls = delete_calls = 0;
    use_plain_forms(100);
    CHECK_MSG(new_calls == PAIRS && delete_calls == PAIRS, "with %d and %d", new_calls, delete_calls);
    use_aligned_forms(100, 64);
    CHECK_MSG(new_calls == PAIRS && delete_calls == PAIRS, "with %d and %d", new_calls, delete_calls);
}
