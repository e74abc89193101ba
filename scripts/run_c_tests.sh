#!/usr/bin/env bash
# Builds the programs in c_tests/ and runs each under LIBRARY, in an empty directory of its own.
# Filters select the tests whose DIRECTORY/NAME contains any of them.
# The path of libc.so.6 as LIBRARY runs the tests against glibc's allocator.
# With --emulate, Debian's cross compilers build them, and qemu-user runs those that it can.
# With --glibc, they run on the C library that scripts/fetch_glibc.sh has unpacked into DIRECTORY.
set -euo pipefail

readonly EXIT_SKIPPED=77
readonly EXIT_WATCHDOG=142 # 128 + SIGALRM
readonly TIMEOUT_SECONDS=120 # For a hang that the test's own watchdog misses.

readonly USAGE='usage: run_c_tests.sh [--emulate ARCHITECTURE | --glibc DIRECTORY] LIBRARY [FILTER...]'

architecture='' glibc_root=''
if [[ ${1:-} == --emulate ]]; then
    architecture=${2:?$USAGE}
    shift 2
elif [[ ${1:-} == --glibc ]]; then
    glibc_root=$(realpath -e "${2:?$USAGE}")
    shift 2
fi
library=$(realpath -e "${1:?$USAGE}")
shift
filters=("${@:-}")
root=$(realpath "$(dirname "$0")/..")
build_directory=target/c_tests${architecture:+-$architecture}
# shellcheck source=scripts/test_results.sh
source "$root/scripts/test_results.sh"

# `launcher` holds the arguments between `env` and the test. `skip_reasons` is indexed by test name.
launcher=(LD_PRELOAD="$library")
declare -A skip_reasons=()

prepare_emulation() {
    local triplet=$architecture-linux-gnu emulator name reason
    export CC=$triplet-gcc CXX=$triplet-g++
    if ! emulator=$(command -v "qemu-$architecture") || ! command -v "$CXX" >/dev/null; then
        echo "run_c_tests.sh: emulation needs qemu-$architecture and $CXX" >&2
        exit 2
    fi
    launcher=(
        QEMU_LD_PREFIX="${QEMU_LD_PREFIX:-/usr/$triplet}" QEMU_SET_ENV="LD_PRELOAD=$library"
        TEST_EMULATOR="$emulator" "$emulator"
    )
    while read -r name reason; do
        skip_reasons[$name]=$reason
    done < <(grep '^[a-z]' "$root/c_tests/not_under_qemu.txt")
}

# An RPATH, unlike a RUNPATH, also applies to the libraries that a test loads.
prepare_glibc() {
    local loader
    loader=$(find "$glibc_root" -type f -name 'ld-linux*.so.*')
    build_directory+=-glibc-$(<"$glibc_root/version")
    export LDFLAGS="-Wl,--dynamic-linker=$loader,--disable-new-dtags,-rpath=${loader%/*}"
    echo "glibc $(<"$glibc_root/version")"
}

is_selected() {
    local filter
    for filter in "${filters[@]}"; do
        [[ $1 == *"$filter"* ]] && return
    done
    return 1
}

run_test() {
    local name=$1 binary=$root/$build_directory/$1 directory status=0
    if [[ -v skip_reasons[$name] ]]; then
        report_skip "$name" "${skip_reasons[$name]}"
        return
    fi
    directory=$(mktemp -d "$scratch/test.XXXXXX")
    # The outer redirection suppresses the shell's message about a fatal signal.
    {
        timeout -s KILL "$TIMEOUT_SECONDS" \
            env -C "$directory" TEST_LIBRARY="$library" "${launcher[@]}" "$binary" \
            </dev/null >"$output" 2>&1 || status=$?
    } 2>/dev/null
    case $status in
    0) report_pass "$name" "$(tail -n 1 "$output")" ;;
    "$EXIT_SKIPPED") report_skip "$name" "$(tail -n 1 "$output")" ;;
    "$EXIT_WATCHDOG") report_failure "$name" "timed out" "$output" ;;
    129 | 1[3-5]?) report_failure "$name" "killed by SIG$(kill -l "$status")" "$output" ;;
    *) report_failure "$name" "exit status $status" "$output" ;;
    esac
}

[[ -z $architecture ]] || prepare_emulation
[[ -z $glibc_root ]] || prepare_glibc
cd "$root/c_tests"
tests=() targets=()
for source in */*.c */*.cc; do
    name=${source%.*}
    if [[ $name == *.plugin ]] || ! is_selected "$name"; then continue; fi
    tests+=("$name")
    targets+=("../$build_directory/$name")
    if [[ -e $name.plugin.c || -e $name.plugin.cc ]]; then targets+=("../$build_directory/$name.plugin"); fi
done
if ((${#tests[@]} == 0)); then
    echo "run_c_tests.sh: no test matches: ${filters[*]}" >&2
    exit 2
fi
MAKEFLAGS='' make --silent --keep-going --jobs "$(nproc)" OUT="../$build_directory" LIBRARY="$library" "${targets[@]}"

scratch=$(mktemp -d "$root/$build_directory/scratch.XXXXXX")
trap 'rm -rf "$scratch"' EXIT
output=$scratch/output
unset "${!JMALLOC_@}"
ulimit -c 0
mapfile -t tests < <(printf '%s\n' "${tests[@]}" | sort)
for name in "${tests[@]}"; do run_test "$name"; done
print_summary
