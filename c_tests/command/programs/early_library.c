/* A library that allocates before the program's constructors, and overruns the block after its destructors. */
#include <stdlib.h>

static char *volatile block;

__attribute__((constructor)) static void allocate_early(void) { block = malloc(77); }
__attribute__((destructor)) static void overrun_late(void) { block[77] = 1; }

void enter(void) { free(malloc(1)); }
