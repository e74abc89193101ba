/* A program with a static C++ library and no `catch` links no code to throw with. A nothrow new still calls its
   new-handler. */
#include <cstddef>
#include <new>

static int handler_call_count;

static void give_up_on_second_call() noexcept {
    if (++handler_call_count == 2) std::set_new_handler(nullptr);
}

int main() {
    std::set_new_handler(give_up_on_second_call);
    volatile std::size_t size = std::size_t(1) << 60;
    return operator new(size, std::nothrow) || handler_call_count != 2;
}
