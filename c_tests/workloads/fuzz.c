/* Each seed selects a size distribution, a block count, mallopt thresholds and an address-space limit. A
   child process makes random calls against the shadow model and verifies the heap periodically. Each seed
   runs with no tool, with the leak checker and with both heap-checker modes, none of which may report an
   error. TEST_SEED is the first seed, and TEST_SEEDS is the number of seeds. */
#include "shadow.h"

enum { SEEDS = 10, PHASES = 12, CHECKS_PER_PHASE = 16 };

static const char *const SETTINGS[] = {"JMALLOC_CHECK=0", "JMALLOC_CHECK=1", "JMALLOC_CHECK=guard", "JMALLOC_LEAKS=1"};

static void choose_model(uint64_t *random) {
    model.typical_size_log2 = 5 + random_below(random, 14);
    model.large_size_log2 = 18 + random_below(random, 6);
    model.slots = (size_t)2 << random_below(random, 12);
    model.large_one_in = 16 << random_below(random, 8);
    model.huge_one_in = 512 << random_below(random, 6);
    model.trim_one_in = 64 << random_below(random, 12);
    model.gc_one_in = is_one_in(random, 4) ? 16 : 0;
    model.max_windows = 32;
    init_model();
}

static void randomize_tuning(uint64_t *random) {
    switch (random_below(random, 24)) {
    case 0: CHECK(mallopt(M_MMAP_THRESHOLD, random_size(random, 24))); break;
    case 1: CHECK(mallopt(M_TRIM_THRESHOLD, is_one_in(random, 4) ? -1 : (int)random_size(random, 24))); break;
    case 2:
        if (model.may_fail) break;
        model.may_fail = true, print_message("limited\n");
        limit_address_space((read_status_mib("VmSize:") + random_below(random, 32)) * MIB);
    }
}

static void *run_phase(void *argument) {
    uint64_t *random = argument;
    unsigned free_percent = random_below(random, 101);
    long steps = random_size(random, 9);
    for (int i = 0; i < CHECKS_PER_PHASE; i++) run_steps(random, steps, free_percent), check_heap();
    return NULL;
}

static void fuzz(uint64_t random) {
    choose_model(&random);
    for (int phase = 0; phase < PHASES; phase++) {
        randomize_tuning(&random);
        /* Only one thread runs at a time, so that a seed is reproducible. */
        if (!model.may_fail && is_one_in(&random, 3)) run_thread(run_phase, &random);
        else run_phase(&random);
        if (is_one_in(&random, 3)) free_slots(random_below(&random, model.slots), model.slots, &random);
    }
    free_slots(0, model.slots, &random);
    check_heap();
    print_message("calls %ld, failed %ld\n", total_calls, total_failures);
}

/* Returns true if every line of `text` is a warning that a tool prints when address space is exhausted. */
static bool has_only_oom_warnings(const char *text) {
    return count_occurrences(text, "\n") ==
           count_occurrences(text, "out of memory") + count_occurrences(text, "had no guard page");
}

int main(int argc, char **argv) {
    if (argc > 1) return fuzz(strtoull(argv[1], NULL, 10)), 0;
    uint64_t first = get_env_number("TEST_SEED", 1), seeds = get_env_number("TEST_SEEDS", SEEDS);
    for (uint64_t seed = first; seed < first + seeds; seed++) {
        for (size_t i = 0; i < ARRAY_LENGTH(SETTINGS); i++) {
            char text[24];
            snprintf(text, sizeof text, "%lu", seed);
            start_watchdog();
            struct child child =
                run_forked(exec_command, &(struct command){"/proc/self/exe", text, STRING_LIST(SETTINGS[i])});
            bool is_quiet = !*child.err || (contains(child.out, "limited") && has_only_oom_warnings(child.err));
            if (child.status != 0 || !is_quiet) print_message("with TEST_SEED=%lu and %s:\n", seed, SETTINGS[i]);
            CHECK_CHILD(child, child.status == 0 && is_quiet);
            total_calls += parse_number_after(child.out, "calls ");
            total_failures += parse_number_after(child.out, "failed ");
        }
    }
    print_message("%lu seeds, %ld calls, %ld failed under RLIMIT_AS\n", seeds, total_calls, total_failures);
}
