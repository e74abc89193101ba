/* new counts as malloc, or as aligned, and delete as free. A new that fails counts once,
   however often the new-handler makes it retry. */
#include "cxx/forms.h"
#include "report.h"

constexpr long ROUNDS = 50, RETRIES = 3;

/* An exception is itself allocated with malloc, so the baseline throws as many. */
template <typename Fail> static void fail_repeatedly(Fail fail) {
    static int handler_calls;
    for (long i = 0; i < ROUNDS; i++) {
        handler_calls = 0;
        std::set_new_handler([] {
            if (++handler_calls == RETRIES) std::set_new_handler(nullptr);
        });
        try {
            fail();
        } catch (const std::bad_alloc &) {
        }
    }
}

static void run_mode(const char *mode) {
    auto is = [=](const char *name) { return strcmp(mode, name) == 0; };
    for (size_t size : TIER_SIZES) {
        if (is("plain")) use_plain_forms(size);
        if (is("aligned")) use_aligned_forms(size, 64);
    }
    if (is("throw")) fail_repeatedly([] { throw std::bad_alloc(); });
    if (is("fail")) fail_repeatedly([] { opaque(operator new[](IMPOSSIBLE_SIZE)); });
    if (is("fail aligned"))
        fail_repeatedly([] { opaque(operator new(IMPOSSIBLE_SIZE, std::align_val_t(64))); });
}

int main(int argc, char **argv) {
    if (argc > 1) return run_mode(argv[1]), 0;
    long pairs = PAIRS * ARRAY_LENGTH(TIER_SIZES);
    check_calls(measure_added_calls("plain", "none"), {pairs, 0, 0, 0, pairs, 0, 0});
    check_calls(measure_added_calls("aligned", "none"), {0, 0, 0, pairs, pairs, 0, 0});
    check_calls(measure_added_calls("fail", "throw"), {ROUNDS, 0, 0, 0, 0, 0, ROUNDS});
    check_calls(measure_added_calls("fail aligned", "throw"), {0, 0, 0, ROUNDS, 0, 0, ROUNDS});
}
