/* Makes a known set of calls, then terminates as its second argument specifies. cli/tests builds it
   once for each way of linking the library.

     known_calls ROUNDS [exit|_exit|abort|exec|SIGINT|SIGKILL|cross|fork|spin]

   A round is 2 malloc, 1 calloc, 2 realloc, 3 aligned, 6 free and 1 free(NULL). Half of the rounds
   run on a second thread. */
#define _GNU_SOURCE
#include <assert.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>
#ifdef __x86_64__
#include <xmmintrin.h> /* It declares posix_memalign again. */
#endif

static void *run_rounds(void *rounds) {
    for (long i = 0; i < (long)rounds; i++) {
        void *volatile null_pointer = NULL;
        void *blocks[6] = {malloc(4321), malloc(24), calloc(i % 100 + 1, 8), aligned_alloc(64, 64), memalign(256, 9)};
        if (posix_memalign(&blocks[5], 32, 100)) blocks[5] = NULL;
        if (blocks[1] && (blocks[1] = realloc(blocks[1], 200))) blocks[1] = reallocarray(blocks[1], 30, 100);
        for (int index = 0; index < 6; index++) {
            if (!blocks[index]) _exit(99);
            free(blocks[index]);
        }
        free(null_pointer);
    }
    return NULL;
}

/* The program reallocates a block from the C library, and the C library reallocates the program's. */
static void cross(void) {
    free(realloc(strdup("from the C library"), 5000));
    size_t capacity = 1;
    char *line = malloc(capacity), text[3000];
    FILE *stream = fmemopen(memset(text, 'x', sizeof text), sizeof text, "r");
    assert(getline(&line, &capacity, stream) == sizeof text && strchrnul(line, 'y') == line + sizeof text);
    fclose(stream);
    free(line);
}

int main(int argc, char **argv) {
    long rounds = atol(argv[1]);
    const char *exit_mode = argc > 2 ? argv[2] : "exit";
    pthread_t thread;
    run_rounds((void *)(rounds - rounds / 2));
    assert(pthread_create(&thread, NULL, run_rounds, (void *)(rounds / 2)) == 0 && pthread_join(thread, NULL) == 0);

    if (!strcmp(exit_mode, "_exit")) _exit(0);
    if (!strcmp(exit_mode, "abort")) abort();
    if (!strcmp(exit_mode, "exec")) execl("/bin/true", "true", (char *)NULL);
    if (!strcmp(exit_mode, "SIGINT")) signal(SIGINT, SIG_DFL), raise(SIGINT);
    if (!strcmp(exit_mode, "SIGKILL")) raise(SIGKILL);
    if (!strcmp(exit_mode, "cross")) cross();
    if (!strcmp(exit_mode, "fork")) {
        if (fork() == 0) run_rounds((void *)rounds), raise(SIGKILL);
        wait(NULL);
    }
    if (!strcmp(exit_mode, "spin")) {
        assert(malloc(20 << 20));
        dprintf(STDOUT_FILENO, "%d\n", getpid());
        for (alarm(60);; usleep(1000)) run_rounds((void *)10);
    }
}
