/* With the C++ library linked statically, a failed new calls the new-handler and throws, and the nothrow forms
   call the handler and catch. */
#include "test.h"

#include <new>

static int handler_call_count;

static void give_up_on_second_call() {
    if (++handler_call_count % 2 == 0) std::set_new_handler(nullptr);
}

static void throw_from_handler() { throw std::bad_alloc(); }

int main() {
    const size_t size = opaque_size(IMPOSSIBLE_SIZE);
    const auto alignment = std::align_val_t(64);
    std::set_new_handler(give_up_on_second_call);
    try {
        opaque(operator new[](size));
        return 1;
    } catch (const std::bad_alloc &error) {
        CHECK(handler_call_count == 2 && strcmp(error.what(), "std::bad_alloc") == 0);
    }
    std::set_new_handler(give_up_on_second_call);
    CHECK(!operator new(size, std::nothrow) && handler_call_count == 4);
    std::set_new_handler(throw_from_handler);
    CHECK(!operator new[](size, std::nothrow) && !operator new(size, alignment, std::nothrow));
    CHECK(!operator new[](size, alignment, std::nothrow));
}
