#!/usr/bin/env bash
# Installs jmalloc by each method into a temporary directory, and tests the installation. Run `make` first.
#
#   make tarball deb   take seconds, and are the default
#   crate cargo        build the last commit from a git URL, which takes minutes
#
# When run as root, it runs the installed files as the user nobody. Otherwise that check is reported as skipped.
set -euo pipefail
shopt -s nullglob

readonly DEFAULT_METHODS=(make tarball deb)
root=$(realpath "$(dirname "$0")/..")
# shellcheck source=scripts/test_results.sh
source "$root/scripts/test_results.sh"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
chmod 755 "$scratch"
umask 022
unset "${!JMALLOC_@}" "${!XDG_@}" MAKEFLAGS PREFIX LIBDIR DESTDIR

fail_check() {
    echo "check failed: $*" >&2
    return 1
}

run_as_user() {
    local launcher=()
    ((EUID != 0)) || launcher=(setpriv --reuid=65534 --regid=65534 --clear-groups)
    "${launcher[@]}" env HOME="$PWD/home" "$@"
}

# expect_output STATUS PATTERN COMMAND...
expect_output() {
    local status=0
    run_as_user "${@:3}" &>output || status=$?
    ((status == $1)) && grep -Eq -- "$2" output && return
    cat output
    fail_check "${*:3}: expected status $1 and output matching /$2/; got status $status"
}

# Checks that the command's malloc calls reach the library.
expect_malloc_calls() { expect_output 0 '"malloc": ?[1-9]' env JMALLOC_STATS=json "$@"; }

run_make() { make --silent -C "$root" "$@"; }

get_required_glibc() { objdump -T "$@" | grep -oP 'GLIBC_\K[0-9.]+' | sort -V | tail -n 1; }

check_command() {
    local command=$1 library documented_glibc required_glibc
    library=$(run_as_user "$command" library)
    [[ $library == "$PWD"/* ]] || fail_check "the command uses $library"
    cc -g -pthread "$root/c_tests/command/programs/leaks.c" -o leaky

    expect_malloc_calls LD_PRELOAD="$library" ./leaky nothing
    expect_output 0 '"command":\["sort"\]' "$command" run --json - -- sh -c 'ls | sort'
    expect_output 0 . "$command" record --interval 0 -o home/leaky.jmp -- ./leaky indirect
    expect_output 0 'lose \(leaks.c:' "$command" report home/leaky.jmp
    expect_output 1 'make_root \(leaks.c:' "$command" leaks -- ./leaky indirect
    expect_output 0 'make_root \(leaks.c:' env LD_PRELOAD="$library" JMALLOC_LEAKS=1 ./leaky indirect

    # All six functions are on 64-byte boundaries only if the build flags were applied.
    [[ $(nm -D "$library" | grep -Ec '[048c]0 T (malloc|calloc|realloc|free|memalign|valloc)$') == 6 ]] ||
        fail_check "the library was built without the flags in .cargo/config.toml"
    documented_glibc=$(grep -oP -m 1 'glibc \K[0-9.]+(?= or later)' "$root/docs/install.md")
    required_glibc=$(get_required_glibc "$library" "$command")
    [[ $required_glibc == "$documented_glibc" ]] ||
        fail_check "the manual says glibc $documented_glibc; the symbols need $required_glibc"
}

# check_pkg_config LIBDIR [SYSROOT]
check_pkg_config() {
    local -x PKG_CONFIG_LIBDIR=$1/pkgconfig PKG_CONFIG_SYSROOT_DIR=${2:-}
    local dynamic static source
    read -ra dynamic < <(pkg-config --cflags --libs jmalloc)
    read -ra static < <(pkg-config --cflags --libs --static jmalloc)
    echo '#include <jmalloc_override.h>
          #include <jmalloc.h>
          int main(void) { free(malloc(1)); return jmalloc_thread_counts().free != 1; }' >headers.c
    printf '#include <stdio.h>\nint main(void) { return !fopen("/", "r"); }' >no_malloc_reference.c
    for source in headers.c no_malloc_reference.c; do
        cc -Wl,--as-needed "$source" "${dynamic[@]}" -o dynamic
        expect_output 0 'NEEDED.*libjmalloc\.so\.[0-9]' readelf -d dynamic
        expect_malloc_calls LD_LIBRARY_PATH="$1" ./dynamic
        cc -static "$source" "${static[@]}" -o static
        expect_malloc_calls ./static
    done
}

# check_manual PREFIX
check_manual() {
    local name names page
    names=$("$1/bin/jmalloc" --help | grep -oP '^  \K[a-z]+')
    for name in $names; do
        for page in "man/man1/jmalloc-$name.1" bash-completion/completions/jmalloc zsh/site-functions/_jmalloc \
            fish/vendor_completions.d/jmalloc.fish; do
            [[ $name == help ]] || expect_output 0 . grep -w "$name" "$1/share/$page"
        done
    done
    names=$(grep -oP 'jmalloc_\w+(?=\()' "$1/include/jmalloc.h" && grep -oP 'JMALLOC_\w+' "$root/docs/allocator.md")
    for name in $names; do expect_output 0 . grep -w "$name" "$1/share/man/man3/jmalloc.3"; done
}

check_method_make() {
    local variables=(DESTDIR="$PWD/stage" PREFIX=/opt/j LIBDIR=/opt/elsewhere/lib/arch) remaining
    run_make install "${variables[@]}" CARGO=false
    check_command "$PWD/stage/opt/j/bin/jmalloc"
    check_pkg_config "$PWD/stage/opt/elsewhere/lib/arch" "$PWD/stage"
    check_manual stage/opt/j
    run_make uninstall "${variables[@]}"
    remaining=$(find stage ! -type d -o -name '*jmalloc*')
    [[ -z $remaining ]] || fail_check "make uninstall left $remaining"
}

# get_dist_file SUFFIX: prints the path of that output of `make dist`, which it runs if necessary.
get_dist_file() {
    [[ -d $scratch/dist ]] || run_make dist DIST="$scratch/dist" >&2
    echo "$scratch"/dist/*"$1"
}

check_method_tarball() {
    mkdir moved
    tar -xf "$(get_dist_file .tar.gz)" -C moved --strip-components=1
    check_command "$PWD/moved/bin/jmalloc"
    check_pkg_config "$PWD/moved/lib"
}

check_method_deb() {
    dpkg-deb --raw-extract "$(get_dist_file .deb)" unpacked
    expect_output 0 "^Depends: libc6 \(>= $(get_required_glibc unpacked/usr/bin/jmalloc unpacked/usr/lib/*/*.so)\)" \
        cat unpacked/DEBIAN/control
    (cd unpacked && md5sum --check --quiet DEBIAN/md5sums)
    check_command "$PWD/unpacked/usr/bin/jmalloc"
    check_pkg_config "$(echo "$PWD"/unpacked/usr/lib/*)" "$PWD/unpacked"
}

# run_cargo_from_git ARGUMENT...: runs cargo with a clone of HEAD in `repository`, then deletes the sources.
run_cargo_from_git() {
    local home=${CARGO_HOME:-$HOME/.cargo} shared
    git init --quiet --bare repository
    git -C "$root" push --quiet "$PWD/repository" HEAD:refs/heads/main
    git -C repository symbolic-ref HEAD refs/heads/main
    mkdir cargo-home
    for shared in "$home"/{registry,config.tom[l]}; do ln -s "$shared" cargo-home; done
    CARGO_HOME=$PWD/cargo-home CARGO_TARGET_DIR=$PWD/build cargo "$@"
    rm -rf repository cargo-home build
}

check_method_crate() {
    mkdir -p user/src
    cp "$root/examples/global_allocator.rs" user/src/main.rs
    cat >user/Cargo.toml <<END
package = { name = "user", version = "1.0.0", edition = "2024" }
dependencies = { jmalloc = { git = "file://$PWD/repository" }, libc = "0.2" }
END
    run_cargo_from_git install --debug --path user --root .
    expect_malloc_calls bin/user 3
}

check_method_cargo() {
    run_cargo_from_git install --locked --git "file://$PWD/repository" --root . jmalloc-cli
    check_command "$PWD/bin/jmalloc"
}

# Do not call this in a condition, where bash ignores `set -e`.
test_method() (
    set -e
    mkdir -p "$scratch/$1/home"
    cd "$scratch/$1"
    ((EUID != 0)) || chown 65534 home
    "check_method_$1"
)

(($# > 0)) || set -- "${DEFAULT_METHODS[@]}"
for method; do
    declare -F "check_method_$method" >/dev/null || { echo "check_install.sh: unknown method: $method" >&2 && exit 2; }
done
set +e
for method; do
    test_method "$method" &>"$scratch/output"
    status=$?
    if ((status == 0)); then
        report_pass "$method"
    else
        report_failure "$method" "exit status $status" "$scratch/output"
    fi
done
((EUID == 0)) || report_skip "use by another user" "switching to the user nobody needs root"
print_summary
