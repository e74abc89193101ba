/* JMALLOC_FAIL_AT fails exactly the Nth allocating call, whichever function or operator makes it. */
#include "stats/report.h"

#include <new>

/* Prints a digit for each call: 1 if it failed. */
static void make_calls() {
    void *aligned, *block = malloc(10);
    print_message("%d", !block);
    free(opaque(NULL));
    print_message("%d", !calloc(1, 100000));
    errno = 0;
    print_message("%d", !realloc(block, 5) && errno == ENOMEM);
    print_message("%d", posix_memalign(&aligned, 64, 1) == ENOMEM);
    print_message("%d", !opaque(new (std::nothrow) char[3]));
    try {
        print_message("%d", !opaque(new int));
    } catch (const std::bad_alloc &) {
        print_message("1");
    }
}

int main(int argc, char **argv) {
    if (argc > 1) {
        if (!strcmp(argv[1], "calls")) make_calls();
        return 0;
    }
    struct call_counts start = parse_call_counts(run_self("none", JSON_REPORT).err);
    for (int call = 0; call <= 6; call++) {
        char setting[64], expected[] = "000000";
        snprintf(setting, sizeof setting, "JMALLOC_FAIL_AT=%ld", start.malloc + start.calloc + call + 1);
        if (call < 6) expected[call] = '1';
        const char *const variables[] = {setting, "JMALLOC_STATS=json", NULL};
        struct child child = run_self("calls", variables);
        CHECK_CHILD(child, !strcmp(child.out, expected) && parse_call_counts(child.err).failed == (call < 6));
    }
}
