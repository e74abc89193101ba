/* For every pair of modes, enabled by environment variable or by subcommand, either both modes work or one is
   rejected with a diagnostic. Two subcommands are nested in both orders. A subcommand overrides the variables
   of its own mode. */
#include "workload.h"

enum { MAX_ARGUMENTS = 24, MAX_OUTPUT_BYTES = 8 << 20 };

#define LEAK_OUTPUT {"leak of 4321 bytes in 1 block", "leak_block"}
#define CHECK_OUTPUT {"write at offset 1001 of a block of 1001 bytes", "overrun_block"}
#define GUARD_OUTPUT {"read at offset 2048 of a block of 2048 bytes", "read_past_block"}
#define SAMPLE_OUTPUT {"\"estimated\":true", "allocate_large_blocks"}
#define RECORD_OUTPUT {"\"estimated\":false", "allocate_large_blocks"}

/* Modes in the same family are mutually exclusive. */
static const struct mode {
    const char *name, *family;
    const char *variables[3], *subcommand[5];
    /* Substrings that the output contains if the mode worked. For a profile, they are in its report. */
    const char *expected_output[3];
    const char *profile;
} MODES[] = {
    {"stats", "stats", {"JMALLOC_STATS=json"}, .expected_output = {"\"program\":\"pairs\"", "\"aligned\":321,"}},
    {"trace", "trace", {"JMALLOC_TRACE=1"}, .expected_output = {"] malloc(7777) = 0x"}},
    {"output", "output", {"JMALLOC_OUTPUT=output"}, .expected_output = {"the report is in the file"}},
    {"system", "system", {"JMALLOC_BACKEND=system"}, .expected_output = {"glibc allocated the block"}},
    {"limit", "limit", {"JMALLOC_LIMIT=8M"}, .expected_output = {"the limit is enforced"}},
    {"fail-at", "fail-at", {"JMALLOC_FAIL_AT=200"}, .expected_output = {"1 of the first calls failed"}},
    {"hooks", "hooks", {"TEST_HOOKS=1"}, .expected_output = {"the hooks were called"}},
    {"collector", "collector", {"TEST_COLLECTOR=1"}, .expected_output = {"the collector freed the garbage"}},
    {"sample", "profile", {"JMALLOC_PROFILE=profile"}, .expected_output = SAMPLE_OUTPUT, "profile"},
    {"every call",
     "profile",
     {"JMALLOC_PROFILE=profile", "JMALLOC_PROFILE_INTERVAL=0"},
     .expected_output = RECORD_OUTPUT,
     "profile"},
    {"leaks", "leaks", {"JMALLOC_LEAKS=1"}, .expected_output = LEAK_OUTPUT},
    {"check", "check", {"JMALLOC_CHECK=1"}, .expected_output = CHECK_OUTPUT},
    {"guard", "check", {"JMALLOC_CHECK=guard"}, .expected_output = GUARD_OUTPUT},
    {"jmalloc run", "run", .subcommand = {"run", "--json", "-"}, {"\"aligned\":321,", "\"warnings\":[]"}},
    {"jmalloc record", "profile", .subcommand = {"record", "-o", "recording"}, SAMPLE_OUTPUT, "recording"},
    {"jmalloc record --all", "profile", .subcommand = {"record", "--all", "-o", "recording"}, RECORD_OUTPUT,
     "recording"},
    {"jmalloc leaks", "leaks", .subcommand = {"leaks"}, LEAK_OUTPUT},
    {"jmalloc check", "check", .subcommand = {"check"}, CHECK_OUTPUT},
    {"jmalloc check --guard", "check", .subcommand = {"check", "--guard"}, GUARD_OUTPUT},
};

static char library[PATH_MAX], command[PATH_MAX], self[PATH_MAX], output[MAX_OUTPUT_BYTES];

static bool is_in_family(const struct mode *mode, const char *family) { return strcmp(mode->family, family) == 0; }

/* Returns the diagnostic expected when `other` disables `mode`, or NULL if they do not conflict. */
static const char *get_conflict_message(const struct mode *mode, const struct mode *other) {
    bool needs_own_blocks = is_in_family(mode, "leaks") || is_in_family(mode, "check");
    return needs_own_blocks && is_in_family(other, "system") ? "blocks come from another allocator" : NULL;
}

/* Runs `arguments` with the variables of both modes in `pair`, appending its output to the file "log".
   Returns the wait status. */
static int execute(const char *const *arguments, const struct mode *const pair[2]) {
    pid_t pid = fork();
    if (pid != 0) return wait_for_child(pid);
    start_watchdog();
    int log_fd = open("log", O_WRONLY | O_CREAT | O_APPEND, 0600);
    dup2(log_fd, STDOUT_FILENO), dup2(log_fd, STDERR_FILENO);
    if (arguments[0] == command) unsetenv("LD_PRELOAD");
    for (int i = 0; pair && i < 2; i++)
        for (const char *const *variable = pair[i]->variables; *variable; variable++) putenv((char *)*variable);
    execv(arguments[0], (char **)arguments);
    _exit(127);
}

static void collect_output(void) {
    size_t length = 0;
    for (const char *const *path = STRING_LIST("log", "output"); *path; path++) {
        int fd = open(*path, O_RDONLY);
        if (fd >= 0) length += read(fd, output + length, sizeof output - 1 - length), close(fd);
    }
    output[length] = '\0';
    for (const char *const *path = STRING_LIST("log", "output", "profile", "recording"); *path; path++) unlink(*path);
}

static int run_pair(const struct mode *const pair[2]) {
    const char *arguments[MAX_ARGUMENTS], **next = arguments;
    for (int i = 0; i < 2; i++) {
        if (!pair[i]->subcommand[0]) continue;
        *next++ = command;
        for (const char *const *argument = pair[i]->subcommand; *argument; argument++) *next++ = *argument;
        *next++ = "--";
    }
    *next++ = self, *next++ = "workload", *next = NULL;
    int status = execute(arguments, pair);
    for (int i = 0; i < 2; i++)
        if (pair[i]->profile) execute(STRING_LIST(command, "report", "--json", "-", pair[i]->profile), NULL);
    collect_output();
    return status;
}

static long compatible_pairs, rejected_pairs, overridden_pairs, failure_count;

static void expect_output(const char *text, const struct mode *const pair[2]) {
    if (contains(output, text)) return;
    size_t length = strlen(output);
    print_message("\n%s with %s: expected '%s' in:\n%s\n", pair[0]->name, pair[1]->name, text,
                  output + length - min_size(length, 600));
    failure_count++;
}

static void check_pair(const struct mode *const pair[2]) {
    start_watchdog();
    int status = run_pair(pair);
    expect_output("the workload finished", pair);
    bool is_rejected = false, must_fail = false;
    bool is_overridden = is_in_family(pair[0], pair[1]->family);
    for (int i = is_overridden; i < 2; i++) {
        const char *reason = get_conflict_message(pair[i], pair[!i]);
        if (reason) expect_output(reason, pair);
        else
            for (const char *const *text = pair[i]->expected_output; *text; text++) expect_output(*text, pair);
        is_rejected |= reason != NULL;
        /* The heap checker aborts the program. A subcommand fails if it finds an error or its mode is
           rejected. */
        must_fail |= (is_in_family(pair[i], "check") && !reason) ||
                     (pair[i]->subcommand[0] && (reason || is_in_family(pair[i], "leaks")));
    }
    if ((status != 0) != must_fail)
        print_message("\n%s with %s: wait status %d\n", pair[0]->name, pair[1]->name, status), failure_count++;
    is_overridden ? overridden_pairs++ : is_rejected ? rejected_pairs++ : compatible_pairs++;
}

static bool should_test_pair(const struct mode *first, const struct mode *second) {
    if (is_in_family(first, second->family)) return !first->subcommand[0] && second->subcommand[0];
    return first < second || (first->subcommand[0] && second->subcommand[0]);
}

/* With no mode enabled, no mode's expected output may appear. */
static void check_no_mode(void) {
    static const struct mode none = {.name = "nothing"};
    CHECK(run_pair((const struct mode *[]){&none, &none}) == 0);
    for (size_t i = 0; i < ARRAY_LENGTH(MODES); i++)
        CHECK_MSG(!contains(output, MODES[i].expected_output[0]), "for %s", MODES[i].name);
}

int main(int argc, char **argv) {
    (void)argv;
    if (argc > 1) return run_workload(), 0;
    CHECK(realpath(getenv("TEST_LIBRARY"), library) && realpath("/proc/self/exe", self));
    snprintf(command, sizeof command, "%.*s/jmalloc", (int)(strrchr(library, '/') - library), library);
    if (access(command, X_OK) != 0) skip_test("no jmalloc command beside the library");
    check_no_mode();
    for (const struct mode *first = MODES; first < MODES + ARRAY_LENGTH(MODES); first++)
        for (const struct mode *second = MODES; second < MODES + ARRAY_LENGTH(MODES); second++)
            if (should_test_pair(first, second)) check_pair((const struct mode *[]){first, second});
    print_message("%ld pairs compatible, %ld rejected with a diagnostic, %ld overridden by a subcommand\n",
                  compatible_pairs, rejected_pairs, overridden_pairs);
    CHECK(failure_count == 0);
}
