#!/usr/bin/env bash
# Runs the fuzzer and the exhaustive system-call fault injection under LIBRARY, with successive seeds, for
# SECONDS seconds; 0 runs one round. SEED is the first seed, and is random by default.
set -euo pipefail

readonly SEEDS_PER_ROUND=50

if [[ ! ${2:-} =~ ^[0-9]+$ || ! ${3:-0} =~ ^[0-9]+$ ]]; then
    echo "usage: fuzz.sh LIBRARY SECONDS [SEED]" >&2
    exit 2
fi
library=$(realpath -e "$1")
seconds=$((10#$2)) seed=$((10#${3:-$SRANDOM}))
root=$(realpath "$(dirname "$0")/..")
# shellcheck source=scripts/test_results.sh
source "$root/scripts/test_results.sh"

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
unset "${!JMALLOC_@}"
ulimit -c 0

run_test() {
    MAKEFLAGS='' make --silent -C "$root/c_tests" "../target/c_tests/$1"
    if env -C "$(mktemp -d -p "$scratch")" TEST_SEED="$seed" TEST_SEEDS="$SEEDS_PER_ROUND" TEST_LIBRARY="$library" \
        LD_PRELOAD="$library" "$root/target/c_tests/$1" </dev/null >"$scratch/output" 2>&1; then
        report_pass "$1 $seed" "$(tail -n 1 "$scratch/output")"
    else
        report_failure "$1 $seed" "exit status $?" "$scratch/output"
    fi
    rm -rf "${scratch:?}"/*
}

while ((passed + failed == 0 || SECONDS < seconds)); do
    run_test workloads/fuzz
    run_test faults/each_system_call
    seed=$((seed + SEEDS_PER_ROUND))
done
print_summary
