/* Built twice, with a different NAME. */
#include <vector>

namespace plugin {
template <class T> __attribute__((noipa)) void NAME(T count) {
    std::vector<T> items(count);
    asm volatile("" : : "r"(items.data()) : "memory");
}
}

extern "C" void enter() {
    plugin::NAME(1000);
    asm volatile("");
}
