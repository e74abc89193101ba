#!/usr/bin/env bash
# Unpacks the C library of Debian's unstable suite into DIRECTORY, from the mirror that apt is configured with.
# It installs nothing and needs no privileges. DIRECTORY/version receives the package's version.
set -euo pipefail

destination=$(realpath -m "${1:?usage: fetch_glibc.sh DIRECTORY}")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir -p "$scratch"/{lists/partial,cache}
cd "$scratch"

run_apt() {
    apt-get -o Dir::State::Lists="$scratch/lists" -o Dir::Cache="$scratch/cache" -o Acquire::Languages=none \
        -o APT::Sandbox::User="$(id -un)" -o APT::Update::Error-Mode=any "$@"
}

# shellcheck disable=SC2016 # apt expands the fields.
mirror=$(run_apt indextargets --no-release-info --format '$(REPO_URI)' | awk '/\/debian\/$/ && !found++')
if [[ -z $mirror ]]; then
    echo "fetch_glibc.sh: apt has no Debian mirror among its sources" >&2
    exit 1
fi
echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg target=Packages] $mirror unstable main" >sources.list
sources=(-qq -o Dir::Etc::SourceList="$scratch/sources.list" -o Dir::Etc::SourceParts=/dev/null)
run_apt "${sources[@]}" update
run_apt "${sources[@]}" download libc6/unstable

rm -rf "${destination:?}"/{etc,usr,version}
mkdir -p "$destination"
dpkg-deb --extract libc6_*.deb "$destination"
dpkg-deb --field libc6_*.deb Version >"$destination/version"
