/* Invalid frees that abort under glibc also raise SIGABRT here: a double free, a free of an interior pointer,
   and a free of a pointer that malloc never returned. */
#include "test.h"

enum { CASE_COUNT = 6 };

static void free_invalid_pointer(void *case_index) {
    _Alignas(16) char on_stack[64] = "";
    char *volatile small = calloc(1, 64), *volatile other = malloc(64);
    char *volatile medium = malloc(20000), *volatile local = on_stack + 32;
    switch (*(int *)case_index) {
    case 0: free(opaque(small)); free(small); break;
    case 1: free(opaque(small)); free(other); free(small); break;
    case 2: free(opaque(medium)); free(medium); break;
    case 3: free(small + 1); break;
    case 4: free(small + 32); break;
    case 5: free(local); break;
    }
}

int main(void) {
    for (int case_index = 0; case_index < CASE_COUNT; case_index++) {
        int status = run_forked(free_invalid_pointer, &case_index).status;
        CHECK_MSG(WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT, "for case %d", case_index);
    }
}
