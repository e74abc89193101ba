// The C++ operators of libjmalloc.a, as the standard defines them over malloc. They make the linker
// take the allocator for a program that only says `new`. Each is weak, so a program may replace it.
// Only C++ can throw and catch without the dynamic loader's help.
#include <cstdlib>
#include <new>

#define WEAK __attribute__((weak))
using std::align_val_t, std::nothrow_t, std::size_t;

template <class Attempt> static void *insist(Attempt attempt) {
    for (;;) {
        if (void *block = attempt()) return block;
        std::new_handler handler = std::get_new_handler();
        if (!handler) throw std::bad_alloc();
        handler();
    }
}

template <class Attempt> static void *or_null(Attempt attempt) noexcept {
    try {
        return attempt();
    } catch (...) {
        return nullptr;
    }
}

WEAK void *operator new(size_t size) { return insist([=] { return std::malloc(size); }); }
WEAK void *operator new(size_t size, align_val_t to) { return insist([=] { return std::aligned_alloc(size_t(to), size); }); }
WEAK void *operator new[](size_t size) { return operator new(size); }
WEAK void *operator new[](size_t size, align_val_t to) { return operator new(size, to); }
WEAK void operator delete(void *block) noexcept { std::free(block); }
WEAK void operator delete(void *block, align_val_t) noexcept { std::free(block); }
WEAK void operator delete[](void *block) noexcept { operator delete(block); }
WEAK void operator delete[](void *block, align_val_t to) noexcept { operator delete(block, to); }

#define OTHER_FORMS(NEW, DELETE)                                                                          \
    WEAK void *NEW(size_t size, const nothrow_t &) noexcept { return or_null([=] { return NEW(size); }); } \
    WEAK void *NEW(size_t size, align_val_t to, const nothrow_t &) noexcept {                             \
        return or_null([=] { return NEW(size, to); });                                                    \
    }                                                                                                     \
    WEAK void DELETE(void *block, size_t) noexcept { DELETE(block); }                                     \
    WEAK void DELETE(void *block, const nothrow_t &) noexcept { DELETE(block); }                          \
    WEAK void DELETE(void *block, size_t, align_val_t to) noexcept { DELETE(block, to); }                 \
    WEAK void DELETE(void *block, align_val_t to, const nothrow_t &) noexcept { DELETE(block, to); }

OTHER_FORMS(operator new, operator delete)
OTHER_FORMS(operator new[], operator delete[])
