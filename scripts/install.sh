#!/usr/bin/env bash
# `make install` and `make uninstall`, which set the variables and run this from the top of the repository.
#
# The command is installed in LIBDIR/jmalloc, with a symlink from PREFIX/bin, so that it and the library find
# each other by relative path for any LIBDIR, even if the tree is moved.
set -euo pipefail
shopt -s nullglob
umask 022

for name in PREFIX LIBDIR; do
    # An empty PREFIX is the root.
    [[ ${!name}/ == /* ]] && continue
    echo "install.sh: $name must be an absolute path, not ${!name}" >&2
    exit 2
done

readonly install_prefix=$DESTDIR$PREFIX lib=$DESTDIR$LIBDIR
readonly library=$lib/libjmalloc.so.$VERSION command=$lib/jmalloc/jmalloc
readonly man=$install_prefix/share/man docs=$install_prefix/share/doc/jmalloc
readonly HEADERS=(jmalloc.h jmalloc_override.h)
declare -rA LINKS=(
    [$lib/$SONAME]=$library [$lib/libjmalloc.so]=$library [$lib/jmalloc/libjmalloc.so]=$library
    [$install_prefix/bin/jmalloc]=$command
)
declare -rA COMPLETIONS=(
    [bash]=$install_prefix/share/bash-completion/completions/jmalloc
    [zsh]=${ZSH_COMPLETIONS:-$install_prefix/share/zsh/site-functions}/_jmalloc
    [fish]=$install_prefix/share/fish/vendor_completions.d/jmalloc.fish
)

# install_file MODE FILE DESTINATION: renames atomically, because a process may be loading the old file.
install_file() {
    install -D -m "$1" "$2" "$3.new"
    mv -fT "$3.new" "$3"
}

# install_files DIRECTORY FILE...
install_files() {
    local file
    for file in "${@:2}"; do install_file 644 "$file" "$1/${file##*/}"; done
}

# install_stripped MODE FILE DESTINATION
install_stripped() {
    cp "$2" "$scratch/binary"
    "${STRIP:-strip}" --strip-unneeded --remove-section=.comment "$scratch/binary"
    install_file "$1" "$scratch/binary" "$3"
}

# The linker flags keep the allocator in a program that never references malloc, as is common in C++.
print_pkg_config_file() {
    local library_directory=${LIBDIR/#"$PREFIX"\//\$\{prefix\}/}
    cat <<END
prefix=${PREFIX// /\\ }
libdir=${library_directory// /\\ }
includedir=\${prefix}/include

Name: jmalloc
Description: A fast, small and strict malloc that counts its calls
Version: $VERSION
Cflags: -I\${includedir}
Libs: -L\${libdir} -Wl,--push-state,--no-as-needed -ljmalloc -Wl,--pop-state
Libs.private: -Wl,--undefined=malloc -Wl,--eh-frame-hdr
END
}

install_all() {
    local link shell
    scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT

    install_stripped 644 libjmalloc.so "$library"
    install_stripped 755 jmalloc "$command"
    for link in "${!LINKS[@]}"; do
        mkdir -p "${link%/*}"
        ln -sfrT "${LINKS[$link]}" "$link"
    done
    install_files "$lib" libjmalloc.a
    install_files "$install_prefix/include" "${HEADERS[@]/#/include/}"
    print_pkg_config_file >"$scratch/jmalloc.pc"
    install_files "$lib/pkgconfig" "$scratch/jmalloc.pc"

    ./jmalloc man-pages "$scratch"
    install_files "$man/man1" "$scratch"/*.1
    install_files "$man/man3" docs/jmalloc.3
    install_files "$docs" docs/*.{md,svg}
    for shell in "${!COMPLETIONS[@]}"; do
        ./jmalloc completions "$shell" >"$scratch/completions"
        install_file 644 "$scratch/completions" "${COMPLETIONS[$shell]}"
    done
}

uninstall_all() {
    local directory
    rm -f "${!LINKS[@]}" "$lib/$SONAME".* "$command" "$lib/libjmalloc.a" "$lib/pkgconfig/jmalloc.pc" \
        "${HEADERS[@]/#/"$install_prefix"/include/}" "$man"/man1/jmalloc{,-*}.1 "$man/man3/jmalloc.3" \
        "$docs"/*.{md,svg} "${COMPLETIONS[@]}"
    for directory in "$lib/jmalloc" "$docs"; do
        [[ ! -d $directory ]] || rmdir --ignore-fail-on-non-empty "$directory"
    done
}

"${1:?usage: make install, or make uninstall}_all"
if [[ -z $DESTDIR ]] && ((EUID == 0)); then PATH=$PATH:/sbin ldconfig; fi
