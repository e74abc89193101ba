# Builds the test programs into OUT. scripts/run_c_tests.sh calls this, and runs them.
#
#   NAME.c, NAME.cc                 a test, which gets the library through LD_PRELOAD
#   NAME.linked.c                   a test that is also linked against LIBRARY
#   NAME.static_runtime.cc          the same, with the C++ library linked statically
#   NAME.plugin.c, NAME.plugin.cc   a shared object, which the test NAME loads

OUT ?= ../target/c_tests
FLAGS := -O1 -g -fno-builtin -Wall -Wextra -Werror -pthread -I. -I../include $(LDFLAGS)
SHARED_INPUTS := Makefile test.h $(wildcard */*.h ../include/*.h)

$(OUT)/%: %.c $(SHARED_INPUTS)
	@mkdir -p $(@D)
	$(CC) $(FLAGS) $< -ldl -lrt -o $@

$(OUT)/%: %.cc $(SHARED_INPUTS)
	@mkdir -p $(@D)
	$(CXX) -std=c++17 $(FLAGS) $< -ldl -o $@

$(OUT)/%.plugin: %.plugin.c $(SHARED_INPUTS)
	@mkdir -p $(@D)
	$(CC) $(FLAGS) -shared -fPIC $< -o $@

$(OUT)/%.plugin: %.plugin.cc $(SHARED_INPUTS)
	@mkdir -p $(@D)
	$(CXX) -std=c++17 $(FLAGS) -shared -fPIC $< -o $@

$(OUT)/fork/allocate_during_fork.plugin: FLAGS += -Wl,-z,initfirst

$(OUT)/memory/layout_patterns: FLAGS += -DSOURCE_DIRECTORY='"$(abspath ..)"'

# Always rebuilt, because LIBRARY can differ between runs. The dynamic loader finds it by its soname.
soname: FORCE
	@mkdir -p $(OUT)
	ln -sf $(LIBRARY) $(OUT)/$(or $(shell readelf -d $(LIBRARY) | sed -n 's/.*soname: \[\(.*\)\]/\1/p'),unnamed)

LINK_LIBRARY = -Wl,--no-as-needed $(LIBRARY) -Wl,-rpath,$(abspath $(OUT))

$(OUT)/%.linked: %.linked.c soname
	@mkdir -p $(@D)
	$(CC) $(FLAGS) $< $(LINK_LIBRARY) -ldl -o $@

$(OUT)/%.static_runtime: %.static_runtime.cc soname
	@mkdir -p $(@D)
	$(CXX) -std=c++17 $(FLAGS) $< $(LINK_LIBRARY) -static-libstdc++ -static-libgcc -ldl -o $@

FORCE:
