/* After initialization, the allocator makes only memory-management system calls, so it works under a seccomp
   filter that allows only those. */
#include "test.h"

#define ALLOW(name) ON_SYSCALL(name, SECCOMP_RET_ALLOW)
enum { BLOCKS = 2048 };
static void *blocks[BLOCKS];

static void report_syscall(int sig, siginfo_t *info, void *context) {
    (void)sig, (void)context;
    print_message("unexpected system call %d\n", info->si_syscall);
    _exit(1);
}

int main(void) {
    struct sock_filter rules[] = {
        LOAD_SYSCALL_NUMBER,
        ALLOW(brk), ALLOW(mmap), ALLOW(munmap), ALLOW(mremap), ALLOW(mprotect), ALLOW(madvise),
        ALLOW(futex), ALLOW(clock_gettime), ALLOW(write), ALLOW(exit_group),
        RETURN_ACTION(SECCOMP_RET_TRAP)};
    sigaction(SIGSYS, &(struct sigaction){.sa_sigaction = report_syscall, .sa_flags = SA_SIGINFO}, NULL);
    free(malloc(1));
    install_seccomp_filter(rules, ARRAY_LENGTH(rules));
    for (int round = 0; round < 4; round++) {
        for (int i = 0; i < BLOCKS; i++) blocks[i] = realloc(malloc(8 << i % 18), 24 << i % 18);
        for (int i = 0; i < BLOCKS; i++) free(blocks[i]);
        free(malloc(1 << 30));
    }
    print_message("0 other system calls\n");
    _exit(0);
}
