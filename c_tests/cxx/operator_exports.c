/* The library itself provides the common forms of new and delete, even to a C program. */
#include "test.h"

int main(void) {
    static const char *const names[] = {"_Znwm",  "_Znam",   "_ZnwmSt11align_val_t", "_ZdlPv",
                                        "_ZdaPv", "_ZdlPvm", "_ZdlPvSt11align_val_t"};
    for (size_t i = 0; i < ARRAY_LENGTH(names); i++) find_export(names[i]);
    void *(*operator_new)(size_t) = find_export("_Znwm");
    void (*operator_delete)(void *) = find_export("_ZdlPv");
    void *block = operator_new(100);
    CHECK(malloc_usable_size(block) >= 100);
    operator_delete(block);
}
