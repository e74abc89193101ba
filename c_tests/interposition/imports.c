/* The library imports only the glibc functions in imports.h, so a new import is a decision. */
#include "test.h"

#include "imports.h"

#define AS_WORD(name) #name " "
static const char ALLOWED[] = " " FOR_EACH_BOUND_IMPORT(AS_WORD) FOR_EACH_PANIC_IMPORT(AS_WORD) OTHER_IMPORTS " ";

int main(void) {
    unsetenv("LD_PRELOAD");
    FILE *symbols = popen("readelf --dyn-syms --wide \"$TEST_LIBRARY\"", "r");
    char line[512], name[256], word[260];
    int import_count = 0;
    while (fgets(line, sizeof line, symbols)) {
        if (!contains(line, " FUNC ") || !contains(line, " UND ")) continue;
        CHECK(sscanf(strstr(line, " UND "), " UND %255[^@\n]", name) == 1);
        snprintf(word, sizeof word, " %s ", name);
        CHECK_MSG(contains(ALLOWED, word), "for %s", name);
        import_count++;
    }
    CHECK(pclose(symbols) == 0 && import_count > 0);
    print_message("%d imports\n", import_count);
}
