/* A program with a static C++ library that never names std::bad_alloc links none of its code. It can still catch
   the exception from a failed new. */
#include "test.h"

#include <exception>

int main() {
    try {
        opaque(new char[opaque_size(IMPOSSIBLE_SIZE)]);
        return 1;
    } catch (const std::exception &error) {
        CHECK(strcmp(error.what(), "std::bad_alloc") == 0);
    }
}
