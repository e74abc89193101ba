/* The C++ library that local_runtime.c loads. */
#include <cstddef>
#include <new>

static int failures;

/* Returns the failures seen: one each for the new-handler, plain new, aligned new and nothrow new. */
extern "C" int count_handled_failures(std::size_t size) {
    failures = 0;
    std::set_new_handler([] {
        failures++;
        std::set_new_handler(nullptr);
    });
    try {
        operator delete(operator new(size));
    } catch (const std::bad_alloc &) {
        failures++;
    }
    try {
        auto alignment = std::align_val_t(256);
        operator delete[](operator new[](size, alignment), alignment);
    } catch (const std::bad_alloc &) {
        failures++;
    }
    void *block = operator new(size, std::nothrow);
    failures += block == nullptr;
    operator delete(block);
    return failures;
}
