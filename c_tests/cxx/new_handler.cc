/* When allocation fails, operator new calls the new-handler until the handler is removed, and then throws
   std::bad_alloc. The nothrow form returns null instead. */
#include "test.h"

#include <new>

static volatile size_t impossible_size = IMPOSSIBLE_SIZE;
static int handler_calls;

static void handler() {
    if (++handler_calls == 3) std::set_new_handler(nullptr);
}

template <typename Allocate> static bool retries_then_throws(Allocate allocate) {
    handler_calls = 0;
    std::set_new_handler(handler);
    try {
        allocate();
    } catch (const std::bad_alloc &) {
        return handler_calls == 3;
    }
    return false;
}

int main() {
    int passed = retries_then_throws([] { return operator new(impossible_size); });
    passed += retries_then_throws([] { return operator new[](impossible_size); });
    passed += retries_then_throws([] { return operator new(impossible_size, std::align_val_t(256)); });
    std::set_new_handler([] { throw std::bad_alloc(); });
    passed += operator new(impossible_size, std::nothrow) == nullptr;
    printf("%d of 4 forms correct\n", passed);
    return passed != 4;
}
