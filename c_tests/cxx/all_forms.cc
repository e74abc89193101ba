/* Every form of new returns an aligned block at every size, and every form of delete frees it. */
#include "forms.h"

int main() {
    use_plain_forms(0);
    use_aligned_forms(0, 64);
    long before = get_in_use_bytes();
    for (size_t size : TIER_SIZES) {
        use_plain_forms(size);
        for (size_t alignment = 16; alignment <= 2 * MIB; alignment *= 2) use_aligned_forms(size, alignment);
    }
    check_at_most("MiB left in use", (get_in_use_bytes() - before) >> 20, 16);
}
