/* Makes an invalid call in a child process, and checks the library's diagnostic. */
#pragma once
#include "test.h"

/* Prints `address`, which the parent then expects in the diagnostic, and returns it. */
static inline void *expect_reported(void *address) {
    print_message("%p", address);
    return opaque(address);
}

static inline void check_diagnosed(void (*invalid_call)(void *), void *argument, const char *name,
                                   const char *diagnosis) {
    struct child child = run_forked(invalid_call, argument);
    bool aborted = WIFSIGNALED(child.status) && WTERMSIG(child.status) == SIGABRT;
    bool is_reported = child.out[0] && contains(child.err, child.out) && contains(child.err, diagnosis);
    CHECK_MSG(aborted && is_reported && is_single_diagnostic(child.err),
              "\n%s(%zu) must be reported as: %s\nwait status %d\naddress: %s\nstderr: %s", name, (size_t)argument,
              diagnosis, child.status, child.out, child.err);
}

#define CHECK_DIAGNOSED(invalid_call, argument, diagnosis) \
    check_diagnosed(invalid_call, (void *)(argument), #invalid_call, diagnosis)
