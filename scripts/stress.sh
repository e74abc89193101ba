#!/usr/bin/env bash
# Runs the soak test, c_tests/stress/soak.c, in each MODE (default: all), dividing SECONDS among them. A mode
# exceeds its share if it needs more iterations to decide whether RSS is stable. It uses the library and the
# command that `make` builds, or those in the directory STRESS_FROM.
set -euo pipefail

readonly MODES=(default stats trace system limit fail-at hooks sample record leaks check guard collector run)

seconds=${1:-}
if [[ ! $seconds =~ ^[0-9]+$ ]]; then
    echo "usage: stress.sh SECONDS [MODE...]; the modes are ${MODES[*]}" >&2
    exit 2
fi
shift
(($# > 0)) || set -- "${MODES[@]}"
seconds_per_mode=$(awk "BEGIN { print $seconds / $# }")
root=$(realpath "$(dirname "$0")/..")
library=$(realpath -e "${STRESS_FROM:-$root}/libjmalloc.so")
command=$(realpath -e "${STRESS_FROM:-$root}/jmalloc")
# shellcheck source=scripts/test_results.sh
source "$root/scripts/test_results.sh"

MAKEFLAGS='' make --silent -C "$root/c_tests" ../target/c_tests/stress/soak
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
output=$scratch/output
unset "${!JMALLOC_@}" LD_PRELOAD
ulimit -c 0

# configure_mode MODE: sets `launcher`, the soak test's `option`, and `expected`, a pattern that the output
# matches only if the mode was active.
configure_mode() {
    launcher=(env LD_PRELOAD="$library") option='' expected=' calls, '
    case $1 in
    default) ;;
    stats) launcher+=(JMALLOC_STATS=json) expected='"calloc":[1-9][0-9]{3}' ;;
    trace) launcher+=(JMALLOC_TRACE=1) expected='^traced [0-9]{6}' ;;
    system)
        # By default glibc retains more and more free memory, which would mask growth in jmalloc's.
        launcher+=(JMALLOC_BACKEND=system JMALLOC_STATS=json MALLOC_ARENA_MAX=1 MALLOC_MMAP_THRESHOLD_=131072)
        expected='"live":."value":null'
        ;;
    limit) launcher+=(JMALLOC_LIMIT=6M) option=failures expected=', [1-9][0-9]+ failed' ;;
    fail-at) launcher+=(JMALLOC_FAIL_AT=20000) option=failures expected=', 1 failed' ;;
    hooks) option=hooks expected='^hook calls:' ;;
    sample) launcher+=(JMALLOC_PROFILE="$scratch/profile") expected='"estimated":true' ;;
    record)
        launcher+=(JMALLOC_PROFILE="$scratch/profile" JMALLOC_PROFILE_INTERVAL=0) expected='"estimated":false'
        ;;
    leaks) launcher=("$command" leaks --) expected='^jmalloc: nothing lost' ;;
    check) launcher=("$command" check --) expected='^jmalloc: no heap errors' ;;
    guard) launcher=("$command" check --guard --) expected='^jmalloc: no heap errors' ;;
    collector) option=collector ;;
    run) launcher=("$command" run --json - --) expected='"calloc":[1-9][0-9]{3}.*"warnings":\[\]' ;;
    *)
        echo "stress.sh: unknown mode $1; the modes are ${MODES[*]}" >&2
        exit 2
        ;;
    esac
}

# The trace is too long to keep, so its lines are counted.
run_soak() {
    rm -f "$scratch/profile"
    TEST_LIBRARY=$library "${launcher[@]}" "$root/target/c_tests/stress/soak" \
        "$seconds_per_mode" "$option" </dev/null 2>&1 |
        awk '/^\[[0-9]+\] [a-z_]+\(.*\)( = [0-9a-fxNUL]+)?$/ { traced++; next } { print }
            END { if (traced) print "traced", traced }' || return
    [[ ! -e $scratch/profile ]] || "$command" report --top 1 --json - "$scratch/profile"
}

: >"$scratch/totals"
for mode in "$@"; do
    configure_mode "$mode"
    if ! run_soak >"$output" 2>&1; then
        report_failure "$mode" "the soak test failed" "$output"
    elif ! grep -Eq "$expected" "$output"; then
        report_failure "$mode" "nothing matches $expected" "$output"
    else
        report_pass "$mode" "$(grep -E '^[0-9]+ calls, ' "$output" | tee -a "$scratch/totals")"
        grep -E '^(resident|floor|mapped) MiB' "$output" | awk '{ print "        " $0 }'
    fi
done
awk '{ calls += $1; threads += $3; forks += $5; failures += $7 }
    END { printf "total: %.0f calls, %.0f threads, %.0f forks, %.0f injected failures\n",
        calls, threads, forks, failures }' "$scratch/totals"
print_summary
