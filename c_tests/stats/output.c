/* The JMALLOC_OUTPUT file replaces stderr and is opened for appending. %p expands to the pid, and a relative
   path is resolved against the initial working directory. The report is written even if the program closes
   stderr. */
#include "report.h"

static void run_mode(const char *mode) {
    if (strcmp(mode, "close stderr") == 0) fclose(stderr);
    if (strcmp(mode, "chdir") == 0) CHECK(mkdir("elsewhere", 0700) == 0 && chdir("elsewhere") == 0);
    if (strcmp(mode, "fork") == 0) {
        pid_t pid = fork();
        if (pid == 0) exit(0);
        CHECK(wait_for_child(pid) == 0);
        print_message("%d", pid);
    }
}

static void check_reports_append(void) {
    static const char *const modes[] = {"plain", "close stderr", "chdir"};
    char text[TEXT_CAPACITY];
    const char *line = text;
    for (size_t i = 0; i < ARRAY_LENGTH(modes); i++) {
        struct child run = run_self(modes[i], STRING_LIST("JMALLOC_STATS=json", "JMALLOC_OUTPUT=reports"));
        CHECK_CHILD(run, run.err[0] == '\0');
        read_file("reports", text);
        CHECK_MSG(count_occurrences(text, "\n") == (int)i + 1 && get_json_number(line, "pid") == run.pid,
                  "after %s:\n%s", modes[i], text);
        line = text + strlen(text);
    }
}

static void check_report_file(pid_t pid) {
    char path[64], text[TEXT_CAPACITY];
    snprintf(path, sizeof path, "report.%d.json", pid);
    read_file(path, text);
    CHECK_MSG(count_occurrences(text, "\n") == 1 && get_json_number(text, "pid") == pid, "in:\n%s", text);
}

int main(int argc, char **argv) {
    if (argc > 1) {
        run_mode(argv[1]);
        return 0;
    }
    check_reports_append();

    struct child run = run_self("fork", STRING_LIST("JMALLOC_STATS=json", "JMALLOC_OUTPUT=report.%p.json"));
    check_report_file(run.pid);
    check_report_file(atoi(run.out));

    run = run_self("close stderr", JSON_REPORT);
    CHECK_CHILD(run, get_json_number(run.err, "pid") == run.pid);

    run = run_self("plain", STRING_LIST("JMALLOC_STATS=json", "JMALLOC_OUTPUT=missing/report"));
    CHECK_CHILD(run, contains(run.err, "missing/report"));
}
