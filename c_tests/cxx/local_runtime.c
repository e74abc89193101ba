/* A C program may load a C++ library with RTLD_LOCAL, which hides the C++ runtime from the
   global scope. New-handlers and bad_alloc still work in that library. */
#include "test.h"

int main(int argc, char **argv) {
    (void)argc;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s.plugin", argv[0]);
    void *plugin = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    CHECK_MSG(plugin, "%s", dlerror());
    CHECK(dlsym(RTLD_DEFAULT, "__cxa_throw") == NULL);
    int (*count_handled_failures)(size_t) = dlsym(plugin, "count_handled_failures");
    CHECK(count_handled_failures(100) == 0);
    CHECK(count_handled_failures(IMPOSSIBLE_SIZE) == 4);
}
