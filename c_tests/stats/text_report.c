/* JMALLOC_STATS=1 prints at most 40 lines to stderr: call counts, memory statistics and the most used size
   classes. */
#include "test.h"

enum { MAX_LINES = 40, TOP_SIZE = 112, TOP_CALLS = 777 };

int main(int argc, char **argv) {
    (void)argv;
    if (argc > 1) {
        for (int i = 0; i < TOP_CALLS; i++) free(malloc(TOP_SIZE));
        for (size_t size = 16; size <= 4 * KIB; size += 16) free(calloc(1, size));
        return 0;
    }
    struct child run = run_self("allocate", STRING_LIST("JMALLOC_STATS=1"));
    static const char *const expected[] = {"malloc", "live", "peak", "resident", "utilisation", "777" /* TOP_CALLS */,
                                           "112" /* TOP_SIZE */};
    for (size_t i = 0; i < ARRAY_LENGTH(expected); i++)
        CHECK_MSG(contains(run.err, expected[i]), "for %s in:\n%s", expected[i], run.err);
    CHECK_CHILD(run, run.out[0] == '\0' && count_occurrences(run.err, "\n") <= MAX_LINES);
}
