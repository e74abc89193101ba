/* A later library's wrappers of strdup, strndup and realpath are called, and do not loop through ours. */
#include "test.h"

int main(int argc, char **argv) {
    (void)argv;
    if (argc < 2) return run_self("wrapped", STRING_LIST(get_plugin_preload())), 0;
    char buffer[PATH_MAX];
    CHECK(strcmp(realpath("/virtual", buffer), "/") == 0 && strcmp(realpath("/virtual", NULL), "/") == 0);
    CHECK(strcmp(canonicalize_file_name("/virtual"), "/") == 0);
    CHECK(strcmp(strdup("text"), "wrapped") == 0 && strcmp(strndup("text", 2), "wrapped") == 0);
}
