# shellcheck shell=bash
# Prints and counts test results, for the test runners that source this file.

passed=0 failed=0 skipped=0

print_result() { printf '%-4s  %-38s %s\n' "$1" "$2" "$3"; }

# report_pass NAME [DETAIL]
report_pass() {
    passed=$((passed + 1))
    print_result ok "$1" "${2:-}"
}

# report_skip NAME REASON
report_skip() {
    skipped=$((skipped + 1))
    print_result skip "$1" "$2"
}

# report_failure NAME REASON OUTPUT_FILE
report_failure() {
    failed=$((failed + 1))
    print_result FAIL "$1" "$2"
    tail -n 60 "$3" | awk '{ print "      | " $0 }'
}

# Prints the totals. Returns 0 if no test failed.
print_summary() {
    local total="$passed passed, $failed failed"
    ((skipped == 0)) || total+=", $skipped skipped"
    echo "$total"
    ((failed == 0))
}
