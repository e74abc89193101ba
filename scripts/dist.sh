#!/usr/bin/env bash
# `make dist`: packages the output of `make install` as a tarball and a Debian package.
set -euo pipefail
umask 022

readonly USAGE='usage: dist.sh VERSION SONAME OUTPUT_DIRECTORY'
readonly version=${1:?$USAGE} soname=${2:?$USAGE} output_directory=${3:?$USAGE}
# dpkg requires this field. The reserved domain shows that the address receives no mail.
readonly maintainer=${MAINTAINER:-jmalloc <jmalloc@jmalloc.invalid>}

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir -p "$output_directory"

# stage_install DESTDIR PREFIX LIBDIR
stage_install() { "${MAKE:-make}" --silent --no-print-directory install DESTDIR="$1" PREFIX="$2" LIBDIR="$3"; }

make_tarball() {
    local name
    name=jmalloc-$version-$(uname -m)-linux
    stage_install "$scratch" "/$name" "/$name/lib"
    # shellcheck disable=SC2016 # pkg-config expands it to the directory that contains the file.
    sed -i 's|^prefix=.*|prefix=${pcfiledir}/../..|' "$scratch/$name/lib/pkgconfig/jmalloc.pc"
    tar --create --gzip --file "$output_directory/$name.tar.gz" --sort=name \
        --owner=0 --group=0 --numeric-owner -C "$scratch" "$name"
    echo "$output_directory/$name.tar.gz"
}

# get_dependencies BINARY...: dpkg-shlibdeps works only in a source package's directory.
get_dependencies() (
    cd "$scratch"
    touch debian/control
    dpkg-shlibdeps -O "$@" | sed 's/^shlibs:Depends=//'
)

make_deb() {
    local root=$scratch/debian/jmalloc architecture libdir depends
    architecture=$(dpkg --print-architecture)
    libdir=/usr/lib/$(dpkg-architecture --query DEB_HOST_MULTIARCH)
    ZSH_COMPLETIONS=$root/usr/share/zsh/vendor-completions stage_install "$root" /usr "$libdir"
    install -m 644 CHANGELOG.md "$root/usr/share/doc/jmalloc/NEWS"
    printf 'jmalloc (%s) unstable; urgency=medium\n\n  * NEWS.gz lists the changes.\n\n -- %s  %s\n' \
        "$version" "$maintainer" "$(date -R -r CHANGELOG.md)" >"$root/usr/share/doc/jmalloc/changelog"
    gzip -9n "$root"/usr/share/man/man?/* "$root"/usr/share/doc/jmalloc/{NEWS,changelog}

    mkdir "$root/DEBIAN"
    depends=$(get_dependencies "$root$libdir/$soname.${version#*.}" "$root$libdir/jmalloc/jmalloc")
    cat >"$root/DEBIAN/control" <<END
Package: jmalloc
Version: $version
Architecture: $architecture
Maintainer: $maintainer
Installed-Size: $(du -sk --apparent-size "$root/usr" | cut -f1)
Depends: $depends
Section: devel
Priority: optional
Description: fast, small and strict malloc that shows how memory is used
 A replacement for the C library's allocator, to preload or link, which counts
 every call and checks every free. The jmalloc command profiles the heap, and
 finds leaks, overruns and use after free.
END
    echo 'activate-noawait ldconfig' >"$root/DEBIAN/triggers"
    echo "libjmalloc ${soname##*.} jmalloc (>= $version)" >"$root/DEBIAN/shlibs"
    (cd "$root" && find usr -type f -print0 | sort -z | xargs -0 md5sum >DEBIAN/md5sums)
    dpkg-deb --root-owner-group --build "$root" "$output_directory/jmalloc_${version}_$architecture.deb" >/dev/null
    echo "$output_directory/jmalloc_${version}_$architecture.deb"
}

make_tarball
if ! command -v dpkg-shlibdeps >/dev/null; then
    echo "dist.sh: cannot make the Debian package without dpkg-shlibdeps, from dpkg-dev" >&2
    exit 1
fi
make_deb
