# Builds the workloads into OUT. bench.py runs this automatically.
OUT ?= ../../target/bench

WARNINGS := -Wall -Wextra
# Without these flags the compiler removes allocations whose results it can prove unused.
C_FLAGS := -O2 -fno-builtin-malloc -fno-builtin-free -fno-builtin-calloc -pthread $(WARNINGS)
CXX_FLAGS := -O2 -std=c++17 $(WARNINGS)
EDITION := --edition 2024

C_SOURCES := $(wildcard workloads/*.c)
CXX_SOURCES := $(wildcard workloads/*.cc)
RUST_SOURCES := $(wildcard workloads/*.rs)
PROGRAMS := $(addprefix $(OUT)/,$(basename $(notdir $(C_SOURCES) $(CXX_SOURCES) $(RUST_SOURCES))))

.PHONY: all integrations lint lint-python
all: $(PROGRAMS)

$(OUT)/%: workloads/%.c $(wildcard workloads/*.h) Makefile | $(OUT)
	$(CC) $(C_FLAGS) $< -o $@

$(OUT)/%: workloads/%.cc Makefile | $(OUT)
	$(CXX) $(CXX_FLAGS) $< -o $@

$(OUT)/%: workloads/%.rs Makefile | $(OUT)
	MAKEFLAGS= rustc $(EDITION) -O $< -o $@

# The same programs, with jmalloc linked in by each integration method.
ROOT := $(abspath ../..)
ARCHIVE := $(ROOT)/libjmalloc.a
INTEGRATION_shared := -L$(ROOT) -ljmalloc -Wl,-rpath,$(ROOT)
INTEGRATION_archive := $(ARCHIVE)
INTEGRATION_static := -static $(ARCHIVE)
INTEGRATION_wrap := -Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=free $(ARCHIVE)
INTEGRATION_macros := -D_GNU_SOURCE= -I$(ROOT)/include -include jmalloc_override.h $(ARCHIVE)
integrations: $(addprefix $(OUT)/documents_,$(addprefix c-,shared archive static wrap macros) \
	$(addprefix cxx-,shared archive static) rust-crate)

$(OUT)/documents_c-%: workloads/documents_c.c $(ARCHIVE) | $(OUT)
	$(CC) $(C_FLAGS) $< $(INTEGRATION_$*) -o $@

$(OUT)/documents_cxx-%: workloads/documents_cxx.cc $(ARCHIVE) | $(OUT)
	$(CXX) $(CXX_FLAGS) $< $(INTEGRATION_$*) -o $@

# With cargo's default release settings, as a dependent crate would have, rather than this workspace's.
CRATE := $(abspath $(OUT))/crate
$(OUT)/documents_rust-crate: workloads/documents_rust.rs $(ARCHIVE) | $(OUT)
	cd $(ROOT) && MAKEFLAGS= RUSTFLAGS= cargo build --quiet --release --package jmalloc --target-dir $(CRATE) \
	  --config profile.release.lto=false --config profile.release.codegen-units=16 \
	  --config 'profile.release.panic="unwind"'
	MAKEFLAGS= rustc $(EDITION) -O --cfg 'feature="jmalloc"' -L $(CRATE)/release/deps \
	  --extern jmalloc=$(CRATE)/release/libjmalloc.rlib $< -o $@

$(OUT):
	mkdir -p $@

lint: | $(OUT)
	for source in $(C_SOURCES); do $(CC) $(C_FLAGS) -Werror -c $$source -o /dev/null || exit; done
	for source in $(CXX_SOURCES); do $(CXX) $(CXX_FLAGS) -Werror -c $$source -o /dev/null || exit; done
	rustfmt $(EDITION) --check $(RUST_SOURCES)
	for source in $(RUST_SOURCES); do \
	  MAKEFLAGS= clippy-driver $(EDITION) -D warnings --emit metadata --out-dir $(OUT) $$source || exit; done
	shellcheck peers.sh workloads/programs/*.sh

lint-python:
	ruff check --no-cache .
	ruff format --no-cache --check .
	mypy --strict --cache-dir $(OUT)/mypy bench.py harness
