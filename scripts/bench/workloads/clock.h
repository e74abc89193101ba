/* The clock of the workloads that time themselves. */
#pragma once
#include <stdint.h>
#include <time.h>

enum { NS_PER_US = 1000, NS_PER_SECOND = 1000000000 };

static inline uint64_t get_time_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * NS_PER_SECOND + now.tv_nsec;
}
