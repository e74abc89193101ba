/* JMALLOC_STATS accepts 0, 1 and json, ignoring case and surrounding spaces. An invalid value or an unknown
   variable produces a one-line diagnostic that lists the valid choices, and the program continues. */
#include "test.h"

static struct child run_with(const char *variable) { return run_self("allocate", STRING_LIST(variable)); }

static void check_accepted(const char *variable, const char *expected_text) {
    struct child run = run_with(variable);
    CHECK_MSG(contains(run.err, expected_text), "for %s:\n%s", variable, run.err);
}

static void check_silent(const char *variable) {
    struct child run = run_with(variable);
    CHECK_MSG(run.err[0] == '\0', "for %s:\n%s", variable, run.err);
}

static void check_rejected(const char *variable, const char *const *expected_words) {
    struct child run = run_with(variable);
    CHECK_MSG(is_single_diagnostic(run.err), "for %s:\n%s", variable, run.err);
    for (; *expected_words; expected_words++)
        CHECK_MSG(contains(run.err, *expected_words), "for %s in:\n%s", *expected_words, run.err);
}

int main(int argc, char **argv) {
    (void)argv;
    if (argc > 1) {
        exercise_all_tiers();
        return 0;
    }
    check_silent("JMALLOC_STATS=0");
    check_silent("JMALLOC_STATS= 0 ");
    check_silent("NOT_JMALLOC_STATS=1");
    check_accepted("JMALLOC_STATS= 1", "utilisation");
    check_accepted("JMALLOC_STATS=JSON", "{\"pid\":");
    check_accepted("JMALLOC_STATS=  Json ", "{\"pid\":");

    check_rejected("JMALLOC_STATS=banana", STRING_LIST("JMALLOC_STATS", "banana", "0", "1", "json"));
    check_rejected("JMALLOC_STATS=jsonx", STRING_LIST("JMALLOC_STATS", "jsonx"));
    check_rejected("JMALLOC_STATS=two\nlines", STRING_LIST("JMALLOC_STATS", "json"));
    check_rejected("JMALLOC_STATZ=1", STRING_LIST("JMALLOC_STATZ", "JMALLOC_STATS", "JMALLOC_OUTPUT"));
    check_rejected("JMALLOC_STATS_X=1", STRING_LIST("JMALLOC_STATS_X"));

    static char overlong[8 * KIB] = "JMALLOC_STATS=";
    memset(overlong + strlen(overlong), 'x', sizeof overlong - strlen(overlong) - 1);
    check_rejected(overlong, STRING_LIST("JMALLOC_STATS", "json"));

    /* An unknown variable does not disable the other settings. */
    struct child run = run_self("allocate", STRING_LIST("JMALLOC_TYPO=1", "JMALLOC_STATS=json"));
    CHECK_CHILD(run, count_occurrences(run.err, "JMALLOC_TYPO") == 1 && contains(run.err, "{\"pid\":"));
}
