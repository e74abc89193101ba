#!/usr/bin/env bash
# Runs part of CPython's test suite with PYTHONMALLOC=malloc, under glibc's allocator and under LIBRARY, and
# compares the result of each test. It needs Debian's libpython3.11-testsuite. MODULE arguments replace the
# default list, in which no module opens a socket.
set -euo pipefail

readonly MODULES=(
    abc argparse array ast base64 bigmem binascii bisect buffer bytes bz2 call class cmd_line code
    codeccallbacks codecs collections compile complex configparser context copy csv ctypes dataclasses
    datetime decimal deque descr dict dictviews difflib dis enum exception_group exceptions faulthandler
    fileio finalization float fork1 format fractions frame fstring functools gc generators gzip heapq
    io itertools json list long lzma marshal math memoryio memoryview minidom multibytecodec operator
    ordered_dict patma pickle plistlib posix pprint pyexpat queue random range re set sort
    statistics struct subprocess syntax sys tarfile tempfile thread threadedtempfile threading
    threading_local threadsignals traceback tracemalloc tuple types unicode userdict userlist userstring
    wait4 warnings weakref weakset xml_etree xml_etree_c zipfile zlib _xxsubinterpreters
)
readonly PYTHON=/usr/bin/python3
readonly TIMEOUT_SECONDS=900

library=$(realpath -e "${1:?usage: check_cpython.sh LIBRARY [MODULE...]}")
shift
(($# > 0)) || set -- "${MODULES[@]}"
root=$(realpath "$(dirname "$0")/..")
# shellcheck source=scripts/test_results.sh
source "$root/scripts/test_results.sh"

if ! "$PYTHON" -c 'import test.test_abc' 2>/dev/null; then
    echo "check_cpython.sh: $PYTHON has no test suite; install libpython3.11-testsuite" >&2
    exit 2
fi
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
unset "${!JMALLOC_@}" LD_PRELOAD
ulimit -c 0

# run_module MODULE LABEL [NAME=VALUE...]: writes each test's result and the interpreter's exit status to
# LABEL.results. Fails if the interpreter exits before writing its JUnit file.
run_module() {
    local module=$1 prefix=$scratch/$2 status=0
    shift 2
    rm -f "$prefix.xml"
    timeout -k 5 "$TIMEOUT_SECONDS" env -C "$scratch" PYTHONMALLOC=malloc PYTHONHASHSEED=1 "$@" \
        "$PYTHON" -m test --verbose3 --junit-xml "$prefix.xml" "test_$module" </dev/null >"$prefix.log" 2>&1 ||
        status=$?
    [[ -s $prefix.xml ]] && "$PYTHON" "$root/scripts/junit_results.py" "$prefix.xml" >"$prefix.results" &&
        echo "status $status" >>"$prefix.results"
}

check_module() {
    local module=$1
    : >"$scratch/reports"
    if ! run_module "$module" glibc; then
        report_failure "$module" "produces no results under glibc" "$scratch/glibc.log"
    elif ! run_module "$module" library \
        LD_PRELOAD="$library" JMALLOC_STATS=json JMALLOC_OUTPUT="$scratch/reports"; then
        report_failure "$module" "produces no results under the library" "$scratch/library.log"
    elif ! diff "$scratch/glibc.results" "$scratch/library.results" >>"$scratch/library.log"; then
        report_failure "$module" "results differ from glibc's" "$scratch/library.log"
    elif ! grep -q '"program":"[^"]*python.*"malloc":[1-9]' "$scratch/reports"; then
        report_failure "$module" "has no report from the library" "$scratch/reports"
    else
        report_pass "$module" "$(summarise_results "$scratch/library.results")"
        cat "$scratch/library.results" >>"$scratch/matching_results"
    fi
}

summarise_results() {
    awk '$1 != "status" { count[$NF]++ }
        END { printf "%d ok, %d skipped, %d failing under both\n",
            count["ok"], count["skipped"], count["error"] + count["failure"] }' "$1"
}

: >"$scratch/matching_results"
for module in "$@"; do check_module "$module"; done
echo "tests with the same result: $(summarise_results "$scratch/matching_results")"
print_summary
