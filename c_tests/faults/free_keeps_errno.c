/* free preserves errno at every size, even when munmap and madvise fail. After those failures, calloc does
   not assume that the memory is zero. */
#include "test.h"

#define BYTES_PER_SIZE (64 * MIB)
enum { SENTINEL_ERRNO = EDOM, MAX_BLOCKS = 100000 };
static void *blocks[MAX_BLOCKS];

static void free_every_tier(void) {
    for (size_t tier = 0; tier < ARRAY_LENGTH(TIER_SIZES); tier++) {
        size_t size = TIER_SIZES[tier], count = min_size(1 + BYTES_PER_SIZE / size, MAX_BLOCKS);
        for (size_t i = 0; i < count; i++) {
            blocks[i] = calloc(1, size);
            CHECK_MSG(is_zero(blocks[i], size), "at %zu bytes", size);
            memset(blocks[i], 0xff, size);
        }
        errno = SENTINEL_ERRNO;
        free(NULL);
        free_all(blocks, count);
        CHECK_MSG(errno == SENTINEL_ERRNO, "at %zu bytes", size);
    }
}

int main(void) {
    free_every_tier();
    mallopt(M_TRIM_THRESHOLD, 0); /* Makes free try the system calls as often as it can. */
    struct sock_filter rules[] = {LOAD_SYSCALL_NUMBER, ON_SYSCALL(munmap, SECCOMP_RET_ERRNO | ENOMEM),
                                  ON_SYSCALL(madvise, SECCOMP_RET_ERRNO | EINVAL), RETURN_ACTION(SECCOMP_RET_ALLOW)};
    install_seccomp_filter(rules, ARRAY_LENGTH(rules));
    free_every_tier();
}
