/* Parses the library's JSON statistics report. */
#pragma once
#include "test.h"

static const char *const JSON_REPORT[] = {"JMALLOC_STATS=json", NULL};

/* The fields are in the report's order. */
struct call_counts {
    long malloc, calloc, realloc, aligned, free, free_null, failed;
};

/* Returns a pointer to the first member of `json` that has the key `name`. */
static inline const char *find_json_member(const char *json, const char *name) {
    char label[64];
    snprintf(label, sizeof label, "\"%s\":", name);
    const char *found = strstr(json, label);
    CHECK_MSG(found, "for %s in:\n%s", label, json);
    return found;
}

static inline long get_json_number(const char *json, const char *name) {
    return parse_number_after(find_json_member(json, name), ":");
}

static inline struct call_counts parse_call_counts(const char *json) {
    json = find_json_member(json, "calls");
    struct call_counts calls = {get_json_number(json, "malloc"),  get_json_number(json, "calloc"),
                                get_json_number(json, "realloc"), get_json_number(json, "aligned"),
                                get_json_number(json, "free"),    get_json_number(json, "free_null"),
                                get_json_number(json, "failed")};
    return calls;
}

/* Runs this program in `mode` and in `baseline`, and returns the difference between their call counts. */
static inline struct call_counts measure_added_calls(const char *mode, const char *baseline) {
    struct child with = run_self(mode, JSON_REPORT), without = run_self(baseline, JSON_REPORT);
    struct call_counts a = parse_call_counts(with.err), b = parse_call_counts(without.err);
    struct call_counts added = {a.malloc - b.malloc,   a.calloc - b.calloc, a.realloc - b.realloc,
                                a.aligned - b.aligned, a.free - b.free,     a.free_null - b.free_null,
                                a.failed - b.failed};
    return added;
}

static inline void check_calls(struct call_counts actual, struct call_counts expected) {
#define CHECK_COUNT(field) \
    CHECK_MSG(actual.field == expected.field, "(%ld, expected %ld)", actual.field, expected.field)
    CHECK_COUNT(malloc);
    CHECK_COUNT(calloc);
    CHECK_COUNT(realloc);
    CHECK_COUNT(aligned);
    CHECK_COUNT(free);
    CHECK_COUNT(free_null);
    CHECK_COUNT(failed);
#undef CHECK_COUNT
}
