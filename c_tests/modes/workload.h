/* A workload that exercises every mode, and prints the effects that it can observe. */
#pragma once
#include "test.h"
#include <jmalloc.h>

#define NAMED_FRAME __attribute__((noinline, noclone)) static

/* JMALLOC_FAIL_AT must select one of these calls. */
static void make_first_calls(void) {
    int failures = 0;
    for (int i = 0; i < 300; i++) {
        void *block = malloc(24);
        failures += !block;
        free(block);
    }
    print_message("%d of the first calls failed\n", failures);
}

static void make_counted_calls(void) {
    for (int i = 0; i < 321; i++) free(aligned_alloc(64, 64));
    free(allocate_dirty(7777));
}

NAMED_FRAME void allocate_large_blocks(void) {
    for (int i = 0; i < 40; i++) free(opaque(malloc(100 * KIB)));
}

static void probe_system_backend(void) {
    struct mallinfo2 (*glibc_info)(void) = dlsym(dlopen("libc.so.6", RTLD_NOW), "mallinfo2");
    size_t before = glibc_info().uordblks;
    void *block = allocate_dirty(50000);
    if (glibc_info().uordblks >= before + 50000) print_message("glibc allocated the block\n");
    free(block);
}

static void probe_limit(void) {
    void *first = malloc(5 * MIB), *second = malloc(5 * MIB);
    free(first), free(second);
    void *third = malloc(5 * MIB);
    if (first && !second && third) print_message("the limit is enforced\n");
    free(third);
}

static void probe_output_file(void) {
    struct stat before = {0}, after;
    stat("output", &before);
    FIND_EXPORT(jmalloc_print_report)(JMALLOC_TEXT);
    if (stat("output", &after) == 0 && after.st_size > before.st_size) print_message("the report is in the file\n");
}

static void *last_allocated, *last_freed;
static void on_allocate(void *block, size_t size, void *context) {
    (void)context, last_allocated = size == 555 ? block : last_allocated;
}
static void on_free(void *block, void *context) { (void)context, last_freed = block; }

static void use_hooks(void) {
    static const jmalloc_hooks hooks = {.on_allocate = on_allocate, .on_free = on_free};
    CHECK(FIND_EXPORT(jmalloc_install_hooks)(&hooks) == 0);
    void *block = malloc(555), *address = opaque(block);
    free(block);
    if (address && opaque(last_allocated) == address && opaque(last_freed) == address)
        print_message("the hooks were called\n");
}

/* The live GC blocks are reachable only through a malloc block. */
static void use_collector(void) {
    enum { LIVE_COUNT = 100, SIZE = 200 };
    void **roots = calloc(LIVE_COUNT, sizeof *roots);
    for (int i = 0; i < 10 * LIVE_COUNT; i++)
        fill_pattern(roots[i % LIVE_COUNT] = FIND_EXPORT(jmalloc_gc_malloc)(SIZE), SIZE, i % LIVE_COUNT);
    long swept = FIND_EXPORT(jmalloc_gc_collect)();
    for (int i = 0; i < 10 * LIVE_COUNT; i++) CHECK(is_zero(FIND_EXPORT(jmalloc_gc_malloc)(SIZE), SIZE));
    for (int i = 0; i < LIVE_COUNT; i++) CHECK(matches_pattern(roots[i], SIZE, i));
    if (8 * LIVE_COUNT < swept && swept <= 9 * LIVE_COUNT) print_message("the collector freed the garbage\n");
    free(roots);
}

/* Runs on its own thread so that no live stack holds the pointer. */
NAMED_FRAME void *leak_block(void *unused) {
    CHECK(malloc(4321));
    return unused;
}

/* This byte is within the usable size under every backend, so the write is harmless. */
NAMED_FRAME void overrun_block(void) {
    static char *volatile block;
    block = malloc(opaque_size(1001));
    block[1001] = 0;
}

NAMED_FRAME void read_past_block(void) {
    static char *volatile block;
    block = malloc(opaque_size(2048));
    opaque_size(block[2048]);
}

/* The out-of-bounds read runs in a child, because it is fatal with guard pages. */
static void run_workload(void) {
    make_first_calls();
    pid_t pid = fork();
    if (pid == 0) read_past_block(), _exit(0);
    wait_for_child(pid);
    if (getenv("TEST_HOOKS")) use_hooks();
    if (getenv("TEST_COLLECTOR")) use_collector();
    make_counted_calls(), allocate_large_blocks();
    probe_system_backend(), probe_limit(), probe_output_file();
    run_thread(leak_block, NULL);
    overrun_block();
    print_message("the workload finished\n");
}
