#!/usr/bin/env bash
# Runs c_tests/stress/scale.c at full size under LIBRARY. It needs 11 GiB of memory.
set -euo pipefail

library=$(realpath -e "${1:?usage: scale.sh LIBRARY}")
root=$(realpath "$(dirname "$0")/..")
MAKEFLAGS='' make --silent -C "$root/c_tests" ../target/c_tests/stress/scale
unset "${!JMALLOC_@}"
TEST_LIBRARY=$library LD_PRELOAD=$library "$root/target/c_tests/stress/scale" full
