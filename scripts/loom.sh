#!/bin/sh
# Runs the models in src/loom_tests, or those whose names start with the argument, such as `lock`.
# With `--clippy`, lints them instead.
set -eu
cd "$(dirname "$0")/.."

export RUSTFLAGS="--cfg loom" CARGO_TARGET_DIR=target/loom
if [ "${1-}" = --clippy ]; then
    exec cargo clippy --locked -p jmalloc --all-targets -- -D warnings
fi
# Most of the time is spent in loom itself.
exec cargo test --locked -p jmalloc --lib --config 'profile.test.package."*".opt-level=2' \
    -- --nocapture --test-threads=1 "loom_tests::${1-}"
