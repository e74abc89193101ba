/* Calls each replaceable form of operator new and operator delete. */
#pragma once
#include "test.h"

#include <new>

/* The number of new/delete pairs that each use_*_forms function executes. */
constexpr int PAIRS = 6;

inline void *verify_block(void *block, size_t size, size_t alignment) {
    CHECK_MSG(is_aligned(block, alignment) && malloc_usable_size(block) >= size, "at %zu bytes", size);
    return opaque(block);
}

inline void use_plain_forms(size_t size) {
    auto verify = [=](void *block) { return verify_block(block, size, 16); };
    operator delete(verify(operator new(size)));
    operator delete(verify(operator new(size)), size);
    operator delete(verify(operator new(size, std::nothrow)), std::nothrow);
    operator delete[](verify(operator new[](size)));
    operator delete[](verify(operator new[](size)), size);
    operator delete[](verify(operator new[](size, std::nothrow)), std::nothrow);
}

inline void use_aligned_forms(size_t size, size_t alignment) {
    auto verify = [=](void *block) { return verify_block(block, size, alignment); };
    auto align_value = std::align_val_t(alignment);
    operator delete(verify(operator new(size, align_value)), align_value);
    operator delete(verify(operator new(size, align_value)), size, align_value);
    operator delete(verify(operator new(size, align_value, std::nothrow)), align_value, std::nothrow);
    operator delete[](verify(operator new[](size, align_value)), align_value);
    operator delete[](verify(operator new[](size, align_value)), size, align_value);
    operator delete[](verify(operator new[](size, align_value, std::nothrow)), align_value, std::nothrow);
}
