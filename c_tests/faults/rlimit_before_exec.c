/* A program started with RLIMIT_AS at 256 MiB can allocate at least 192 MiB in small blocks. */
#include "test.h"

enum { LIMIT_MIB = 256, MIN_USABLE_MIB = 192, SIZE = 1024 };

static int use_all_memory(void) {
    long total = 0;
    setvbuf(stdout, NULL, _IONBF, 0);
    for (char *block; (block = malloc(SIZE)); total += SIZE) *block = 1;
    printf("%ld MiB usable (need %d)\n", total >> 20, MIN_USABLE_MIB);
    return total >> 20 < MIN_USABLE_MIB;
}

int main(int argc, char **argv) {
    (void)argv;
    if (argc > 1) return use_all_memory();
    if (fork() == 0) {
        start_watchdog();
        limit_address_space(LIMIT_MIB * MIB);
        _exit(exec_program("/proc/self/exe", "limited"));
    }
    int status;
    wait(&status);
    if (!WIFEXITED(status) || WEXITSTATUS(status) > 1) printf("the child failed to start: wait status %d\n", status);
    return status != 0;
}
