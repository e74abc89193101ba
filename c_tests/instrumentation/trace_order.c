/* While threads exchange blocks, trace lines are never interleaved, and no address appears as freed before it
   is allocated, or as allocated while it is live. */
#include "test.h"

#include <search.h>

enum { THREADS = 4, STEPS = 20000, SLOTS = 16 };
static void *slots[SLOTS];

static void *churn(void *seed) {
    uint64_t state = (uintptr_t)seed;
    for (int i = 0; i < STEPS; i++) {
        void *block = malloc(random_size(&state, 19));
        block = __atomic_exchange_n(&slots[random_below(&state, SLOTS)], block, __ATOMIC_ACQ_REL);
        free(realloc(block, random_size(&state, 19)));
    }
    return NULL;
}

static int compare_addresses(const void *a, const void *b) { return (a > b) - (a < b); }
static void ignore_key(void *key) { (void)key; }

static void check_trace(const char *path) {
    FILE *trace = fopen(path, "r");
    void *live = NULL;
    long lines = 0;
    for (char line[256]; fgets(line, sizeof line, trace); lines++) {
        CHECK_MSG(line[0] == '[' && count_occurrences(line, "[") == 1 && count_occurrences(line, "(") == 1, "in %s",
                  line);
        const char *freed = strstr(line, "(0x"), *allocated = strstr(line, "= 0x");
        if (freed) CHECK_MSG(tdelete((void *)strtoul(freed + 1, NULL, 16), &live, compare_addresses), "at %s", line);
        if (!allocated) continue;
        void *address = (void *)strtoul(allocated + 2, NULL, 16);
        CHECK_MSG(!tfind(address, &live, compare_addresses) && tsearch(address, &live, compare_addresses), "at %s",
                  line);
    }
    CHECK(lines >= 3 * THREADS * STEPS);
    tdestroy(live, ignore_key);
    fclose(trace);
}

int main(int argc, char **argv) {
    (void)argv;
    if (argc > 1) {
        pthread_t threads[THREADS];
        for (uintptr_t i = 0; i < THREADS; i++) threads[i] = start_thread(churn, (void *)i);
        for (int i = 0; i < THREADS; i++) join_thread(threads[i]);
        return 0;
    }
    run_self("churn", STRING_LIST("JMALLOC_TRACE=1", "JMALLOC_OUTPUT=own"));
    check_trace("own");
    run_self("churn", STRING_LIST("JMALLOC_TRACE=1", "JMALLOC_OUTPUT=system", "JMALLOC_BACKEND=system"));
    check_trace("system");
}
