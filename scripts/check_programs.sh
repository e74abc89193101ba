#!/usr/bin/env bash
# Runs real programs under glibc's allocator and under LIBRARY, and compares their output. The library's
# statistics report confirms that each program used it. The heap checker must report no error. PROGRAM
# arguments select programs; the default is all of them.
set -euo pipefail

readonly PROGRAMS=(python3 perl sqlite3 git gcc g++ cargo node java redis-server stress-ng)
readonly TIMEOUT_SECONDS=180

library=$(realpath -e "${1:?usage: check_programs.sh LIBRARY [PROGRAM...]}")
shift
(($# > 0)) || set -- "${PROGRAMS[@]}"
root=$(realpath "$(dirname "$0")/..")
inputs=$root/c_tests/programs
# shellcheck source=scripts/test_results.sh
source "$root/scripts/test_results.sh"

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
unset "${!JMALLOC_@}" LD_PRELOAD

# run_job PROGRAM LABEL [NAME=VALUE...]: the job's stdout goes to LABEL.out, its stderr to LABEL.err.
# Both runs use the same path, since compilers record it.
run_job() {
    local program=$1 label=$2
    shift 2
    rm -rf "$scratch/work"
    mkdir "$scratch/work"
    timeout -k 5 "$TIMEOUT_SECONDS" env -C "$scratch/work" "$@" "$inputs/jobs.sh" "$program" \
        </dev/null >"$scratch/$label.out" 2>"$scratch/$label.err"
}

# The job's shell and utilities also write reports, so this matches the program's own line. The program's
# name may have a path, a prefix or a version suffix.
has_library_report() {
    local name=${1//+/\\+}
    grep -Eqs "\"program\":\"[^\"]*${name}[^\"]*\".*\"malloc\":[1-9]" "$scratch/reports"
}

passes_checker() {
    run_job "$1" checked LD_PRELOAD="$library" JMALLOC_CHECK=1 &&
        cmp -s "$scratch/glibc.out" "$scratch/checked.out" && ! grep -q '^jmalloc: ' "$scratch/checked.err"
}

check_program() {
    local program=$1
    : >"$scratch/reports"
    if ! run_job "$program" glibc; then
        report_failure "$program" "fails under glibc" "$scratch/glibc.err"
    elif ! run_job "$program" library \
        LD_PRELOAD="$library" JMALLOC_STATS=json JMALLOC_OUTPUT="$scratch/reports"; then
        report_failure "$program" "fails under the library" "$scratch/library.err"
    elif ! diff "$scratch/glibc.out" "$scratch/library.out" >"$scratch/difference"; then
        report_failure "$program" "output differs from glibc's" "$scratch/difference"
    elif ! has_library_report "$program"; then
        report_failure "$program" "has no report from the library" "$scratch/reports"
    elif [[ $program == stress-ng ]]; then
        report_pass "$program"
        report_skip "$program with JMALLOC_CHECK=1" "it writes to blocks of 0 bytes, as valgrind confirms"
    elif ! passes_checker "$program"; then
        report_failure "$program" "differs under JMALLOC_CHECK=1" "$scratch/checked.err"
    else
        report_pass "$program"
    fi
}

for program in "$@"; do check_program "$program"; done
print_summary
