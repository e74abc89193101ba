/* Every name pattern in exports/layout.ld matches a symbol of the library. The linker ignores one that does not. */
#include "test.h"

#include <fnmatch.h>

static bool has_matching_symbol(const char *pattern) {
    FILE *symbols = popen("nm --just-symbols \"$TEST_LIBRARY\"", "r");
    bool is_found = false;
    for (char name[4096]; fgets(name, sizeof name, symbols);) is_found |= fnmatch(pattern, name, 0) == 0;
    CHECK(pclose(symbols) == 0);
    return is_found;
}

int main(void) {
    unsetenv("LD_PRELOAD");
    if (!has_matching_symbol("*7jmalloc*")) skip_test("the library's symbols have been stripped");
    char script[TEXT_CAPACITY];
    read_file(SOURCE_DIRECTORY "/exports/layout.ld", script);
    long pattern_count = 0, stale_count = 0;
    for (char *word = strtok(script, " ()\n"); word; word = strtok(NULL, " ()\n")) {
        char *pattern = strchr(word, '*');
        if (word[0] != '.' || !pattern) continue;
        pattern_count++;
        if (!has_matching_symbol(pattern)) print_message("no symbol matches %s\n", word), stale_count++;
    }
    CHECK(pattern_count > 0);
    check_at_most("stale patterns", stale_count, 0);
}
