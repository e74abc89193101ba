/* Another preloaded library wraps libc's functions and allocates in each wrapper, as libfaketime does. The
   allocator calls none of those wrappers, in any mode. */
#include "test.h"

static void *allocate_in_thread(void *unused) {
    void *list = NULL;
    for (int i = 0; i < 1000; i++) push_block(&list, malloc(200));
    free_block_list(list);
    exercise_all_tiers();
    return unused;
}

static void run_workload(void) {
    _Atomic long *call_count = dlsym(RTLD_DEFAULT, "wrapper_call_count");
    CHECK(call_count && getpid() > 0 && *call_count > 0);
    long count_before = *call_count;
    run_thread(allocate_in_thread, NULL);
    allocate_in_thread(NULL);
    malloc_trim(0);
    pid_t pid = fork();
    if (pid == 0) allocate_in_thread(NULL), _exit(0);
    CHECK(wait_for_child(pid) == 0 && *call_count == count_before);
}

int main(int argc, char **argv) {
    (void)argv;
    if (argc > 1) return run_workload(), 0;
    const char *const *modes = STRING_LIST("JMALLOC_STATS=0", "JMALLOC_STATS=1", "JMALLOC_TRACE=1", "JMALLOC_LEAKS=1",
                                           "JMALLOC_CHECK=guard", "JMALLOC_PROFILE=profile", "JMALLOC_BACKEND=system");
    for (; *modes; modes++) print_message("%s\n", *modes), run_self("wrapped", STRING_LIST(get_plugin_preload(), *modes));
}
