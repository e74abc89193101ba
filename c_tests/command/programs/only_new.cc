/* A C++ program that references none of the C allocation functions. */
#include <memory>
#include <new>

int main() {
    for (int i = 0; i < 1000; i++) {
        auto block = std::make_unique<int>(i);
        asm volatile("" : : "r"(block.get()) : "memory");
    }
    try {
        asm volatile("" : : "r"(operator new(std::size_t{1} << 60)));
    } catch (const std::bad_alloc &) {
        return 0;
    }
    return 1;
}
