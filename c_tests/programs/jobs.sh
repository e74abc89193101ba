#!/usr/bin/env bash
# Runs a workload for one real program in the current directory, which must be empty. Its output is
# deterministic, and scripts/check_programs.sh compares it across allocators.
set -euo pipefail

inputs=$(realpath "$(dirname "$0")")
tests=$(dirname "$inputs")

job_git() {
    export GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1
    export GIT_{AUTHOR,COMMITTER}_NAME=Test GIT_{AUTHOR,COMMITTER}_EMAIL=test@example.com
    export GIT_{AUTHOR,COMMITTER}_DATE='2020-01-01T00:00:00Z'
    git init --quiet --initial-branch=main
    for commit in {1..30}; do
        seq 1 "$((commit % 7 + 1))" 40000 >"numbers$((commit % 5))"
        git add .
        git commit --quiet --message "Commit $commit"
    done
    git gc --quiet --aggressive
    git fsck --strict
    git log --patch | sha256sum
    git blame numbers0 | sha256sum
}

job_gcc() {
    gcc -O2 -I"$tests" -I"$tests/../include" -S "$tests/workloads/red_black_tree.c" "$tests/workloads/shadow_model.c"
    gcc red_black_tree.s -pthread -ldl -o tree
    sha256sum ./*.s tree
}

job_gxx() {
    g++ -std=c++17 -O1 "$inputs/words.cpp" -o words
    sha256sum words
    ./words
}

job_cargo() {
    mkdir src
    cp "$inputs/words.rs" src/main.rs
    printf '[package]\nname = "words"\nversion = "0.1.0"\nedition = "2021"\n[workspace]\n' >Cargo.toml
    cargo build --quiet --offline --release --target-dir target
    target/release/words
}

redis() { redis-cli -s redis.sock "$@"; }

job_redis() {
    redis-server --port 0 --unixsocket redis.sock --dir . --save '' --enable-debug-command yes >&2 &
    server=$!
    trap 'kill "$server"' EXIT
    until redis ping &>/dev/null; do
        kill -0 "$server"
        sleep 0.1
    done
    redis -e eval "$(<"$inputs/fill.lua")" 0
    redis -e debug digest
    redis -e bgsave
    until [[ $(redis info persistence) == *rdb_bgsave_in_progress:0* ]]; do sleep 0.1; done
    redis -e debug reload nosave
    redis -e debug digest
    redis -e flushall async
    redis shutdown nosave
    trap - EXIT
    wait "$server"
}

job_stress_ng() {
    stress-ng --malloc 2 --malloc-pthreads 2 --malloc-ops 200000 --malloc-max 4096 --malloc-touch \
        --verify --timeout 60 --verbose --temp-path . 2>&1 | tee log >&2
    # stress-ng restarts a worker that dies, and can then still report success.
    if grep -E 'jmalloc: |child died|fail:' log >&2; then return 1; fi
    grep -o ' successful run completed' log
}

case ${1:?usage: jobs.sh PROGRAM} in
python3) PYTHONMALLOC=malloc python3 "$inputs/records.py" ;;
perl) perl "$inputs/words.pl" ;;
sqlite3) sqlite3 -bail test.db <"$inputs/orders.sql" ;;
git) job_git ;;
gcc) job_gcc ;;
g++) job_gxx ;;
cargo) job_cargo ;;
node) node "$inputs/buffers.js" ;;
java) java "$inputs/Buffers.java" ;;
redis-server) job_redis ;;
stress-ng) job_stress_ng ;;
*)
    echo "jobs.sh: no job for $1" >&2
    exit 2
    ;;
esac
