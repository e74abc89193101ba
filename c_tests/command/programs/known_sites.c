/* Allocates from functions whose totals are known. The first argument names a scenario below. It is
   built with optimisation and no frame pointers, by cli/tests. */
#define _GNU_SOURCE
#include <alloca.h>
#include <assert.h>
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#define SITE __attribute__((noipa)) static
#define MB 1000000L

/* An optimization barrier, which also prevents tail calls. */
static inline void *use(void *block) {
    __asm__ volatile("" : : "r"(block) : "memory");
    return block;
}

SITE void *temporary_a(void) { return use(malloc(200)); }
SITE void *temporary_b(void) { return use(calloc(1, 200)); }
SITE void *tiny(void) { return use(malloc(20)); }
SITE void *medium(void) { return use(aligned_alloc(64, 8000)); }
SITE void *large(void) { return use(malloc(40 * MB)); }
SITE void *resized(void *block, size_t size) { return use(realloc(block, size)); }
SITE void *kept(void) { return use(memset(malloc(1000), 1, 1000)); }
SITE void *at_peak(void) { return use(malloc(500)); }

/* Each site allocates `scale` MB, times 3 for temporary_b. The two temporaries share a class, in a
   fixed order that a sampler with a fixed period would misjudge. */
static void sites(long scale) {
    for (long i = 0; i < scale * MB / 200; i++) {
        free(temporary_a());
        for (int repeat = 0; repeat < 3; repeat++) free(temporary_b());
    }
    for (long i = 0; i < scale * MB / 20; i++) free(tiny());
    for (long i = 0; i < scale * MB / 8000; i++) free(medium());
    for (long i = 0; i < scale / 40; i++) free(large());
    for (long i = 0; i < scale * MB / 4000; i++) free(resized(resized(resized(resized(NULL, 90), 96), 1814), 2000));
    for (long i = 0; i < scale * MB / 1000; i++) kept();
    void *list = NULL;
    for (long i = 0; i < scale * MB / 500; i++) {
        void **block = at_peak();
        *block = list, list = block;
    }
    for (void *next; list; list = next) next = *(void **)list, free(list);
}

SITE void *fragmenting(size_t size) { return use(memset(malloc(size), 1, size)); }
SITE void *compact(void) { return use(memset(malloc(96), 1, 96)); }

/* Keeps one block in 64 live. Unless `size` is huge, it also allocates unfragmented live data. */
static void fragment(size_t size) {
    size_t count = 100 * MB / size;
    void **all = mmap(NULL, count * sizeof *all, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (long i = 0; size < 100000 && i < 10 * MB / 96; i++) compact();
    for (size_t i = 0; i < count; i++) all[i] = fragmenting(size);
    for (size_t i = 0; i < count; i++)
        if (i % 64) free(all[i]);
    munmap(all, count * sizeof *all);
}

/* Writes 2 MB of small blocks, and only reads a 6 MB zeroed block, whose pages then map the kernel's zero page. */
static void read_zero_pages(long should_free) {
    for (long i = 0; i < 2 * MB / 96; i++) compact();
    volatile char *block = calloc(6, MB);
    for (long i = 0; i < 6 * MB; i += 4096) assert(block[i] == 0);
    if (should_free) free((char *)block);
}

static void *slots[64];

SITE void *passes_on(void *rounds) {
    for (long i = 0; i < (long)rounds; i++)
        free(__atomic_exchange_n(&slots[i * 7 % 64], use(malloc(100)), __ATOMIC_ACQ_REL));
    return NULL;
}

/* Four threads free each other's blocks. */
static void threads(long rounds) {
    pthread_t all[4];
    for (int i = 0; i < 4; i++) assert(pthread_create(&all[i], NULL, passes_on, (void *)rounds) == 0);
    for (int i = 0; i < 4; i++) pthread_join(all[i], NULL);
    for (int i = 0; i < 64; i++) free(slots[i]);
}

__attribute__((always_inline)) static inline void inlined(void) { free(use(malloc(1))); }
SITE void leaf(void) { inlined(), use(NULL); }
SITE void middle(void) { leaf(), use(NULL); }
SITE void left(void) { middle(), use(NULL); }
SITE void right(void) { middle(), use(NULL); }
SITE void with_alloca(size_t size) { use(alloca(size)), leaf(), use(NULL); }
SITE void realigned(size_t size) {
    _Alignas(256) char buffer[256];
    use(buffer), use(alloca(size)), leaf(), use(NULL);
}
SITE void recurse(int depth) { depth ? recurse(depth - 1) : leaf(), use(NULL); }
SITE void handler(int signal) { leaf(), use(&signal); }
SITE void raises(void) { raise(SIGUSR1), use(NULL); }
SITE int compares(const void *a, const void *b) { return leaf(), a > b; }
SITE void coroutine(void) { leaf(), use(NULL); }

/* One call of `leaf` by each of many paths; 50 by left and right, whose frames have the same addresses. */
SITE void paths(void) {
    for (int i = 0; i < 50; i++) left(), right();
    with_alloca(100), with_alloca(5000), realigned(70), recurse(300), recurse(3000);
    signal(SIGUSR1, handler), raises();
    qsort((int[]){1, 2}, 2, sizeof(int), compares);

    char *stack = mmap(NULL, 2 << 16, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(stack, 1 << 16, PROT_READ | PROT_WRITE);
    static ucontext_t outer, inner;
    getcontext(&inner);
    inner.uc_stack = (stack_t){.ss_sp = stack, .ss_size = 1 << 16}, inner.uc_link = &outer;
    makecontext(&inner, coroutine, 0);
    swapcontext(&outer, &inner);
}

/* Loads, uses and unloads each plug-in, so that they are mapped at the same addresses. */
SITE void plugins(char **paths) {
    for (; *paths; paths++) {
        void *plugin = dlopen(*paths, RTLD_NOW);
        ((void (*)(void))dlsym(plugin, "enter"))();
        dlclose(plugin);
    }
}

SITE void *grows(void) { return use(memset(malloc(4000), 1, 4000)); }

/* Prints its pid and waits for a line, then grows by 20 MB, and so on. */
static void idle(void) {
    fragment(64);
    for (char line; dprintf(STDOUT_FILENO, "%d\n", getpid()), read(STDIN_FILENO, &line, 1) == 1;)
        for (long i = 0; i < 20 * MB / 4000; i++) grows();
}

/* Produces `count` stacks of about 900 frames each, which differ only in their innermost frames. */
static void branch(long path, int depth);
SITE void branch_left(long path, int depth) { branch(path, depth), use(NULL); }
SITE void branch_right(long path, int depth) { branch(path, depth), use(NULL); }
static void branch(long path, int depth) {
    if (depth == 0) free(use(malloc(8)));
    else (path & 1 ? branch_left : branch_right)(path >> 1, depth - 1);
}

SITE void descend(int depth, long count) {
    if (depth > 0) descend(depth - 1, count), use(NULL);
    else while (count-- > 0) branch(count, 16);
}

static void *outlives_main(void *unused) { return usleep(20000), kept(), unused; }

int main(int argc, char **argv) {
    const char *scenario = argv[1];
    long number = argc > 2 ? atol(argv[2]) : 0;
    if (!strcmp(scenario, "sites")) sites(number);
    if (!strcmp(scenario, "fragment")) fragment(number);
    if (!strcmp(scenario, "zero_pages")) read_zero_pages(number);
    if (!strcmp(scenario, "threads")) threads(number);
    if (!strcmp(scenario, "paths")) paths();
    if (!strcmp(scenario, "plugins")) plugins(argv + 2);
    if (!strcmp(scenario, "branches")) descend(880, number);
    if (!strcmp(scenario, "idle")) idle();
    if (!strcmp(scenario, "killed")) sites(number), raise(SIGKILL);
    if (!strcmp(scenario, "fork")) {
        kept();
        assert(chdir("/") == 0);
        if (fork() == 0) closefrom(3), sites(number), _exit(0);
        wait(NULL);
    }
    if (!strcmp(scenario, "pthread_exit")) pthread_create(&(pthread_t){0}, NULL, outlives_main, NULL), pthread_exit(NULL);
    return use(NULL) != NULL;
}
