#!/usr/bin/env bash
# Makes libjmalloc.a from cargo's release directory. It has four members:
#
#   jmalloc.o   all the code. Only jmalloc_*, __wrap_* and a stand-in are global, so it links beside
#               any other Rust library, and by itself replaces nothing.
#   malloc.o    the C library's names, as jumps into that. The linker takes it only if the program
#               refers to one of them, which under --wrap or jmalloc_override.h it need not.
#   exit.o      _exit, so that a process which ends by it is searched for leaks and checked.
#   operators.o C++ new and delete, over malloc.
set -euo pipefail

release=$(realpath "${1:?usage: static_library.sh RELEASE_DIRECTORY OUTPUT}")
output=$(realpath "${2:?usage: static_library.sh RELEASE_DIRECTORY OUTPUT}")
operators=$(realpath "$(dirname "$0")/../exports/static_operators.cc")
mapfile -t wrap_flags < <(sed -n 's/^    fn \([a-z]*\)(.*/--wrap=\1/p' "$(dirname "$0")/../exports/src/intrinsics.rs")
compiler=${CC:-cc}
tool() { "$("$compiler" -print-prog-name="$1")" "${@:2}"; }

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

# These exports are of use only in a shared library.
mapfile -t exported < <(tool nm --dynamic --defined-only --just-symbols "$release/libjmalloc.so" | grep -Ev '^(_Z|strn?dup|realpath|mlockall|dlm?open|setrlimit|prlimit)')
case $("$compiler" -dumpmachine) in
aarch64*) jump=b ;;
*) jump=jmp ;;
esac

echo '.section .note.GNU-stack, "", %progbits; .text' | tee exit.s stand_ins.s >malloc.s
for name in "${exported[@]}"; do
    if [[ $name == jmalloc_* || $name == __wrap_* ]]; then
        echo "$name" >>global
        continue
    fi
    echo "$name jmalloc_own_$name" >>renamed
    echo "jmalloc_own_$name" >>global
    binding=.globl member=malloc.s
    [[ $name != _[eE]xit ]] || binding=.weak member=exit.s
    echo "$binding $name; .type $name, %function; .balign 16; $name: $jump jmalloc_own_$name" >>$member
done
# Weak references to a static C library; see src/sys/symbols.rs. The shared one has none of these names.
for name in malloc free calloc realloc posix_memalign malloc_usable_size; do
    echo "jmalloc_linked_$name __$name"
done >linked
for name in stack_used stack_user stack_cache; do
    echo "jmalloc_linked_$name _dl_$name"
done >>linked
# The shared C library has this one, and gold will not leave a hidden reference to it undefined. So it has a
# stand-in, which a static C library may use, and which starts as its own would.
echo 'jmalloc_linked_thread_count __nptl_nthreads' | tee -a linked | cut -d ' ' -f 2 >>global
for stand_in in thread_count=1 archive=0; do
    name=jmalloc_linked_${stand_in%=*}
    echo ".data; .weak $name; .hidden $name; .balign 4; $name: .long ${stand_in#*=}" >>stand_ins.s
done

"$compiler" -c malloc.s exit.s stand_ins.s
tool ld -r --gc-sections --force-group-allocation "${wrap_flags[@]}" "${exported[@]/#/--undefined=}" stand_ins.o \
    "$release/libjmalloc.a" -o all.o
tool objcopy --redefine-syms=renamed --remove-section=.llvmbc --remove-section=.llvmcmd all.o
tool objcopy --redefine-syms=linked --keep-global-symbols=global --strip-unneeded all.o jmalloc.o
"${CXX:-c++}" -std=c++17 -O2 -fPIC -Wall -Wextra -c "$operators" -o operators.o
tool ar crsD libjmalloc.a jmalloc.o malloc.o exit.o operators.o
install -C -m 644 libjmalloc.a "$output"
