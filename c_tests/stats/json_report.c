/* The JSON report is one line. It identifies the process and has live, peak and resident byte counts that
   match the workload, each with an "exact" flag. */
#include "report.h"

enum { SIZE = 512, PEAK_BYTES = 64 << 20, LIVE_BYTES = 16 << 20, BLOCKS = PEAK_BYTES / SIZE };
static void *blocks[BLOCKS];

static long get_byte_metric(const char *json, const char *name) {
    const char *metric = find_json_member(find_json_member(json, "bytes"), name);
    const char *exact = find_json_member(metric, "exact");
    CHECK_MSG(exact < strchr(metric, '}'), "for %s in:\n%s", name, json);
    CHECK(strstr(exact, "\"exact\":true") == exact || strstr(exact, "\"exact\":false") == exact);
    return get_json_number(metric, "value");
}

static bool is_near(long value, long expected) { return labs(value - expected) <= expected / 8; }

int main(int argc, char **argv) {
    (void)argv;
    if (argc > 1) {
        allocate_all(blocks, BLOCKS, SIZE);
        free_all(blocks, (PEAK_BYTES - LIVE_BYTES) / SIZE);
        return 0;
    }
    struct child run = run_self("allocate", JSON_REPORT);
    const char *json = run.err;
    CHECK_CHILD(run, run.out[0] == '\0' && json[0] == '{' && contains(json, "}\n"));
    CHECK_CHILD(run,
                count_occurrences(json, "\n") == 1 && count_occurrences(json, "{") == count_occurrences(json, "}"));
    CHECK_CHILD(run, get_json_number(json, "pid") == run.pid && contains(json, "\"program\":\""));
    CHECK_CHILD(run, is_near(get_byte_metric(json, "live"), LIVE_BYTES));
    CHECK_CHILD(run, is_near(get_byte_metric(json, "peak"), PEAK_BYTES));
    CHECK_CHILD(run, get_byte_metric(json, "resident") >= LIVE_BYTES);
}
