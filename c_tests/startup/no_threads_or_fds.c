/* Heavy allocation starts no thread and opens no fd, so calls that require a single-threaded process, such as
   unshare, keep working. */
#include "test.h"

#include <dirent.h>
#include <sched.h>

enum { BLOCKS = 4096 };
static void *blocks[BLOCKS];

static int count_entries(const char *path) {
    int count = -2;
    DIR *directory = opendir(path);
    while (readdir(directory)) count++;
    closedir(directory);
    return count;
}

int main(void) {
    int initial_fd_count = count_entries("/proc/self/fd");
    for (int round = 0; round < 3; round++) {
        for (int i = 0; i < BLOCKS; i++) blocks[i] = memset(malloc(16 * i + 1), 1, 16 * i + 1);
        for (int i = 0; i < BLOCKS; i++) free(blocks[i]);
        usleep(50000);
    }
    int threads = count_entries("/proc/self/task") - 1;
    int opened = count_entries("/proc/self/fd") - initial_fd_count;
    /* Changes nothing, but has the same precondition as CLONE_NEWUSER. */
    int unshare_failed = unshare(CLONE_THREAD) != 0;
    printf("%d extra threads, %d extra fds, unshare %s\n", threads, opened, unshare_failed ? "failed" : "ok");
    return threads || opened || unshare_failed;
}
