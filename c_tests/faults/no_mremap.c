/* When mremap fails, realloc still resizes huge blocks and preserves their contents. */
#include "test.h"

#define SIZE (40 * MIB)

int main(void) {
    struct sock_filter rules[] = {LOAD_SYSCALL_NUMBER, ON_SYSCALL(mremap, SECCOMP_RET_ERRNO | ENOMEM),
                                  RETURN_ACTION(SECCOMP_RET_ALLOW)};
    install_seccomp_filter(rules, ARRAY_LENGTH(rules));
    char *block = malloc(SIZE);
    fill_pattern(block, SIZE, 0);
    CHECK((block = realloc(block, 4 * SIZE)) && matches_pattern(block, SIZE, 0));
    block[4 * SIZE - 1] = 1;
    CHECK((block = realloc(block, SIZE)) && matches_pattern(block, SIZE, 0));
    free(block);
}
