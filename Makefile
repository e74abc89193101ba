CARGO ?= cargo
CARGO_TARGET_DIR ?= target
RELEASE := $(CARGO_TARGET_DIR)/release
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
SONAME := libjmalloc.so.$(firstword $(subst ., ,$(VERSION)))

PREFIX ?= /usr/local
LIBDIR ?= $(PREFIX)/lib
STRESS_SECONDS ?= 1200
DIST ?= $(CARGO_TARGET_DIR)/dist
INSTALLER = VERSION=$(VERSION) SONAME=$(SONAME) DESTDIR="$(DESTDIR)" PREFIX="$(PREFIX)" LIBDIR="$(LIBDIR)" \
	scripts/install.sh

AARCH64 := aarch64-unknown-linux-gnu
CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER ?= aarch64-linux-gnu-gcc
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER

.PHONY: all libjmalloc.so install uninstall dist test test-newest-glibc test-aarch64 stress bench overhead clean
.NOTPARALLEL:

all: libjmalloc.so
	$(CARGO) build --release --locked --no-default-features --package jmalloc-cli
	install -C $(RELEASE)/jmalloc jmalloc
	scripts/static_library.sh $(RELEASE) libjmalloc.a
	@touch .built

# Cargo decides what is stale. `install` replaces the file, so running programs keep the old one.
libjmalloc.so:
	$(CARGO) build --release --locked --package jmalloc-exports
	install -C $(RELEASE)/libjmalloc.so libjmalloc.so
	ln -sf libjmalloc.so $(SONAME)

# Installing calls cargo only if a source has changed, since root seldom has it.
.built: Cargo.toml Cargo.lock cli/Cargo.toml cli/build.rs $(shell find src exports format lab cli/src -type f)
	$(MAKE) all

install: .built
	$(INSTALLER) install

uninstall:
	$(INSTALLER) uninstall

dist: .built
	MAKE="$(MAKE)" scripts/dist.sh $(VERSION) $(SONAME) "$(DIST)"

test: all
	$(CARGO) test --locked
	scripts/run_c_tests.sh ./libjmalloc.so
	scripts/loom.sh

test-newest-glibc: all
	scripts/fetch_glibc.sh $(CARGO_TARGET_DIR)/newest-glibc
	scripts/run_c_tests.sh --glibc $(CARGO_TARGET_DIR)/newest-glibc ./libjmalloc.so

test-aarch64:
	$(CARGO) build --release --locked --package jmalloc-exports --target $(AARCH64)
	scripts/run_c_tests.sh --emulate aarch64 $(CARGO_TARGET_DIR)/$(AARCH64)/release/libjmalloc.so

stress: all
	scripts/stress.sh $(STRESS_SECONDS)

bench: all
	scripts/bench/bench.py ./libjmalloc.so --write-docs

overhead: all
	scripts/bench/overhead.py --write-docs

clean:
	$(CARGO) clean
	rm -f libjmalloc.so $(SONAME) libjmalloc.a jmalloc .built
