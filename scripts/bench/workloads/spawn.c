/* Measures what preloading each library adds to the run time of /bin/true.
 *
 *   spawn ROUNDS [LIBRARY...]
 *
 * Each round starts /bin/true once with each library and once with none, in random order. Prints a
 * line for each library: its median minus the median with none, in microseconds.
 */
#include "common.h"

#include <spawn.h>
#include <sys/wait.h>

#include "clock.h"

static uint64_t time_one_spawn(char *setting) {
    char *arguments[] = {"/bin/true", NULL}, *environment[] = {setting, NULL};
    pid_t child;
    int status;
    uint64_t start = get_time_ns();
    if (posix_spawn(&child, arguments[0], NULL, NULL, arguments, environment) || waitpid(child, &status, 0) < 0 ||
        status) {
        fprintf(stderr, "/bin/true failed with %s\n", setting);
        exit(1);
    }
    return get_time_ns() - start;
}

static int compare_times(const void *left, const void *right) {
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

static double get_median_us(uint64_t *ns, size_t count) {
    qsort(ns, count, sizeof *ns, compare_times);
    return (double)ns[count / 2] / NS_PER_US;
}

static void shuffle(int *order, int count, uint64_t *state) {
    for (int i = count - 1; i > 0; i--) {
        int other = random_below(state, i + 1), moved = order[i];
        order[i] = order[other], order[other] = moved;
    }
}

int main(int argc, char **argv) {
    int rounds = argc > 1 ? atoi(argv[1]) : 0;
    if (rounds < 1) {
        fputs("usage: spawn ROUNDS [LIBRARY...]\n", stderr);
        return 2;
    }
    int count = argc - 1, order[count]; /* Entry 0 has no preload. */
    char *settings[count];
    uint64_t state = seed, *ns[count];
    for (int i = 0; i < count; i++) {
        if (asprintf(&settings[i], "LD_PRELOAD=%s", i ? argv[i + 1] : "") < 0) return 1;
        ns[i] = map_table(rounds * sizeof **ns);
        order[i] = i;
    }
    for (int round = 0; round < rounds; round++) {
        shuffle(order, count, &state);
        for (int i = 0; i < count; i++) ns[order[i]][round] = time_one_spawn(settings[order[i]]);
    }
    double baseline = get_median_us(ns[0], rounds);
    for (int i = 1; i < count; i++) printf("%.1f\n", get_median_us(ns[i], rounds) - baseline);
}
