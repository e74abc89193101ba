/* A plug-in that passes blocks to and from libc and its host. */
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void *exchange_blocks(void *host_block) {
    char *line = NULL;
    size_t capacity = 0;
    FILE *file = fopen("/proc/self/status", "r");
    if (getline(&line, &capacity, file) < 0 || malloc_usable_size(line) < capacity) abort();
    fclose(file);
    free(realloc(strdup(line), 5000)), free(line), free(host_block);
    return aligned_alloc(64, 128);
}
