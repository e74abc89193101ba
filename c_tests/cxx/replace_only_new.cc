/* When a program replaces only plain new, the array and nothrow forms go through it, the
   nothrow forms catch what it throws, and the default delete frees its blocks. */
#include "forms.h"

constexpr size_t FAILING_SIZE = 13;
static volatile int new_calls;

void *operator new(size_t size) {
    if (size == FAILING_SIZE) throw std::bad_alloc();
    new_calls++;
    return malloc(size);
}

int main() {
    new_calls = 0;
    use_plain_forms(100);
    use_aligned_forms(100, 64);
    CHECK_MSG(new_calls == PAIRS, "with %d", new_calls);
    CHECK(!operator new(FAILING_SIZE, std::nothrow) && !operator new[](FAILING_SIZE, std::nothrow));
}
