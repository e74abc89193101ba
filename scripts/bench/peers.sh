#!/usr/bin/env bash
# Builds the allocators that jmalloc is compared with, from published packages.
#
#   peers.sh DIR [NAME...]
#
# Each is written to DIR/NAME.so, with its version in DIR/NAME.version. An existing library is not rebuilt.
# Packaged mimalloc is unsuitable: conda-forge's does not export malloc, and Debian's is old.
set -euo pipefail

readonly MIMALLOC=3.7.3 SNMALLOC=0.7.6 JEMALLOC_CRATE=0.8.0 JEMALLOC=5.4.0-1-g27ab18cd0c GPERFTOOLS=2.18.1

fail() {
    echo "peers.sh: $*" >&2
    exit 1
}

require_tools() {
    for tool; do
        command -v "$tool" >/dev/null || fail "building $peer needs $tool, which is not installed"
    done
}

# Runs a command, and shows its output only if it fails.
run_quietly() {
    "$@" >"$scratch/log" 2>&1 || { tail -n 30 "$scratch/log" >&2; fail "building $peer failed at: $*"; }
}

# Unpacks CRATE@VERSION under vendor/.
fetch_crate() {
    run_quietly cargo init --vcs none --name peers .
    run_quietly cargo add "$1"
    run_quietly cargo vendor vendor
}

# Each build_NAME runs in an empty directory and leaves peer.so and peer.version there.

build_mimalloc() {
    require_tools cargo gcc
    fetch_crate "libmimalloc-sys@=$MIMALLOC"
    local source=vendor/libmimalloc-sys/mimalloc
    run_quietly gcc -O3 -DNDEBUG -fPIC -shared -pthread -fvisibility=hidden -ftls-model=initial-exec \
        -fno-builtin-malloc -DMI_MALLOC_OVERRIDE -DMI_SHARED_LIB -DMI_SHARED_LIB_EXPORT -DMI_BUILD_RELEASE \
        -I$source/include $source/src/static.c -o peer.so
    echo "$MIMALLOC" >peer.version
}

build_snmalloc() {
    require_tools cargo g++ make cmake
    fetch_crate "snmalloc-sys@=$SNMALLOC"
    run_quietly cmake -S vendor/snmalloc-sys/upstream -B build -DCMAKE_BUILD_TYPE=Release -DSNMALLOC_BUILD_TESTING=OFF
    run_quietly cmake --build build --target snmallocshim -j"$(nproc)"
    cp build/libsnmallocshim.so peer.so
    echo "$SNMALLOC" >peer.version
}

build_jemalloc() {
    require_tools cargo gcc g++ make
    fetch_crate "tikv-jemalloc-sys@=$JEMALLOC_CRATE"
    local crate=vendor/tikv-jemalloc-sys
    cp $crate/configure/* $crate/jemalloc/
    run_quietly env -C $crate/jemalloc sh configure --with-version="$JEMALLOC"
    run_quietly make -C $crate/jemalloc -j"$(nproc)" build_lib_shared
    cp -L $crate/jemalloc/lib/libjemalloc.so peer.so
    echo "${JEMALLOC%%-*}" >peer.version
}

build_tcmalloc() {
    if command -v micromamba >/dev/null; then
        run_quietly micromamba create -y -p "$PWD/conda" -c conda-forge "gperftools=$GPERFTOOLS"
        cp -L conda/lib/libtcmalloc_minimal.so peer.so
        echo "gperftools $GPERFTOOLS" >peer.version
    else
        require_tools gcc
        local library
        library=$(gcc -print-file-name=libtcmalloc_minimal.so.4)
        [[ -f $library ]] || fail "tcmalloc needs micromamba or Debian's libtcmalloc-minimal4"
        cp -L "$library" peer.so
        echo "the system's $(basename "$(realpath "$library")")" >peer.version
    fi
}

output_directory=$(realpath -m "${1:?usage: peers.sh DIR [NAME...]}")
shift
(($#)) || set -- mimalloc snmalloc tcmalloc jemalloc
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir -p "$output_directory"

for peer; do
    declare -F "build_$peer" >/dev/null || fail "no peer named $peer"
    [[ -s $output_directory/$peer.so ]] && continue
    echo "building $peer" >&2
    mkdir "$scratch/$peer"
    cd "$scratch/$peer"
    "build_$peer"
    mv peer.version "$output_directory/$peer.version"
    mv peer.so "$output_directory/$peer.so"
done
