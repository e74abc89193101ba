/* A single-threaded program may fork from a signal handler that interrupted malloc or free.
   The allocator's fork handlers must not wait for a lock that the same thread holds. */
#include "test.h"

#include <time.h>

enum { FORKS = 300, SLOTS = 64 };
static volatile sig_atomic_t forks;
static timer_t timer;

static void arm_timer(void) {
    timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = 300000}, NULL);
}

static void fork_and_wait(int sig) {
    (void)sig;
    if (fork() == 0) _exit(0);
    wait(NULL);
    if (++forks < FORKS) arm_timer();
}

int main(void) {
    static void *slots[SLOTS];
    free(malloc(1));
    signal(SIGUSR1, fork_and_wait);
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR1};
    timer_create(CLOCK_MONOTONIC, &event, &timer);
    arm_timer();
    for (unsigned seed = 1; forks < FORKS;) {
        int slot = rand_r(&seed) % SLOTS;
        free(slots[slot]);
        slots[slot] = malloc(16 << rand_r(&seed) % 17);
    }
    printf("%d forks finished\n", forks);
    return 0;
}
