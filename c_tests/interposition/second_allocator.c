/* With another allocator later in the search order, strdup, strndup and realpath still return our blocks. The first
   call leaves the string from dlerror intact. */
#include "test.h"

int main(int argc, char **argv) {
    (void)argv;
    if (argc < 2) return run_self("second", STRING_LIST(get_plugin_preload())), 0;
    CHECK(!dlopen("/no/such/library", RTLD_NOW));
    char *blocks[] = {strdup(dlerror()), strndup("text", 2), realpath("/.", NULL)};
    CHECK(contains(blocks[0], "/no/such/library") && strcmp(blocks[1], "te") == 0 && strcmp(blocks[2], "/") == 0);
    free_all((void **)blocks, ARRAY_LENGTH(blocks));
}
