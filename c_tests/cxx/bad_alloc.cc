/* Without a new-handler, each throwing form of new throws bad_alloc and each nothrow form returns null. With
   a handler that frees memory, the allocation succeeds. */
#include "forms.h"

constexpr size_t LIMIT = 512 * MIB, RESERVE = 300 * MIB;
static void *reserve;

template <typename Allocate> static bool throws_bad_alloc(Allocate allocate) {
    try {
        opaque(allocate());
    } catch (const std::bad_alloc &) {
        return true;
    }
    return false;
}

template <typename Allocate> static void check_handler_recovers(Allocate allocate) {
    CHECK((reserve = malloc(RESERVE)));
    std::set_new_handler([] {
        free(reserve);
        reserve = nullptr;
        std::set_new_handler(nullptr);
    });
    void *block = verify_block(allocate(), RESERVE, 16);
    CHECK(reserve == nullptr);
    free(block);
}

int main() {
    size_t size = opaque_size(IMPOSSIBLE_SIZE);
    auto align_value = std::align_val_t(256);
    CHECK(throws_bad_alloc([=] { return operator new(size); }));
    CHECK(throws_bad_alloc([=] { return operator new[](size); }));
    CHECK(throws_bad_alloc([=] { return operator new(size, align_value); }));
    CHECK(throws_bad_alloc([=] { return operator new[](size, align_value); }));
    CHECK(throws_bad_alloc([=] { return operator new(opaque_size(SIZE_MAX)); }));
    CHECK(!operator new(size, std::nothrow) && !operator new[](size, std::nothrow));
    CHECK(!operator new(size, align_value, std::nothrow) && !operator new[](size, align_value, std::nothrow));

    limit_address_space(LIMIT);
    check_handler_recovers([] { return operator new(RESERVE); });
    check_handler_recovers([] { return operator new[](RESERVE, std::nothrow); });
    check_handler_recovers([=] { return operator new(RESERVE, align_value); });
}
