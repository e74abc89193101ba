/* Application functions whose mangled names contain C++ standard library types. */
#include <algorithm>
#include <memory>

namespace app {
template <class T> __attribute__((noipa)) std::shared_ptr<T> make() { return std::make_shared<T>(); }

struct Visitor {
    __attribute__((noipa)) void operator()(int) { make<long>(); }
};
}

int main() {
    int items[100] = {};
    std::for_each(items, items + 100, app::Visitor());
}
