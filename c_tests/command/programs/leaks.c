/* Each case retains or leaks blocks in one way, and prints the leaked byte and block counts.
   With no argument, it lists the cases. */
#define _GNU_SOURCE
#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#define NO_IPA __attribute__((noipa))

static size_t leaked_bytes, leaked_blocks;
static void *volatile global;
static __thread void *volatile local;
static sem_t ready;

NO_IPA static void **lose(size_t size) {
    leaked_bytes += size, leaked_blocks++;
    return calloc(1, size);
}

/* Overwrites stale pointers in the stack below the caller, and in the registers that calls use. */
NO_IPA static void scrub(void) {
    volatile char below[16384];
    for (size_t i = 0; i < sizeof below; i++) below[i] = 0;
    free(malloc(3000));
}

static void report(void) {
    printf("%zu %zu\n", leaked_bytes, leaked_blocks);
    fflush(stdout);
}

static void nothing(void) { free(malloc(10)); }

static void every_size(void) {
    for (size_t size = 0; size < 300000; size = 3 * size + 1) lose(size);
}

static void huge(void) { lose(5 << 20), lose(100 << 20); }

static void every_function(void) {
    void *volatile block = malloc(11);
    block = realloc(calloc(1, 5), 1022);
    block = aligned_alloc(256, 512);
    block = strdup("abc");
    assert(!posix_memalign((void **)&block, 4096, 100));
    block = NULL;
    leaked_bytes = 11 + 1022 + 512 + 4 + 100, leaked_blocks = 5;
}

NO_IPA static void **make_leaf(void) { return lose(24); }
NO_IPA static void **make_root(void) { return lose(100); }

/* The root is made last, and has the highest address. */
static void indirect(void) {
    void **list = NULL;
    for (int i = 0; i < 9; i++) {
        void **leaf = make_leaf();
        *leaf = list, list = leaf;
    }
    *make_root() = list;
}

static void cycle(void) {
    void **first = lose(32), **second = lose(2000);
    *first = second, *second = first, second[1] = lose(7);
}

static void long_list(void) {
    void **reachable = NULL, **leaked = NULL;
    for (int i = 0; i < 300000; i++) {
        void **one = malloc(16), **other = lose(16);
        *one = reachable, reachable = one, *other = leaked, leaked = other;
    }
    global = reachable;
}

/* Long lists in random order, which share their slabs: one reachable, one leaked that points to
   its middle, and a leaked cycle. */
static void scattered_lists(void) {
    enum { LENGTH = 200000, LISTS = 3, SIZE = 24 };
    size_t bytes = LISTS * LENGTH * sizeof(void *);
    void ***blocks = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (size_t i = 0; i < LISTS * LENGTH; i++) {
        size_t other = (size_t)random() % (i + 1);
        blocks[i] = blocks[other], blocks[other] = calloc(1, SIZE);
    }
    for (size_t i = 1; i < LISTS * LENGTH; i++) blocks[i - 1][1] = blocks[i];
    global = blocks[0];
    blocks[LENGTH - 1][1] = NULL;
    blocks[2 * LENGTH - 1][1] = blocks[LENGTH / 2];
    blocks[3 * LENGTH - 1][1] = blocks[2 * LENGTH];
    leaked_blocks = 2 * LENGTH, leaked_bytes = leaked_blocks * SIZE;
    munmap(blocks, bytes);
}

/* The only pointer was in a block that is now free, or has been reallocated. */
static void behind_a_free(void) {
    void *volatile *holder = malloc(64);
    holder[3] = lose(40);
    free((void *)holder);
    global = malloc(64);
}

/* The only pointers lie beyond the requested sizes of blocks that have been reused, and shrunk. */
static void in_spare_bytes(void) {
    void *volatile *holder = malloc(64);
    holder[7] = lose(40);
    free((void *)holder);
    global = malloc(50);
    holder = malloc(64);
    holder[7] = lose(41);
    local = realloc((void *)holder, 50);
    scrub();
}

static void past_the_end(void) { global = (char *)lose(20) + 20; }
static void in_data(void) { global = malloc(50); }
static void interior(void) { global = (char *)malloc(70000) + 69999; }
static void in_tls(void) { local = malloc(50); }

static void in_key(void) {
    pthread_key_t key;
    assert(!pthread_key_create(&key, NULL) && !pthread_setspecific(key, malloc(50)));
}

static void in_large_block(void) {
    void **table = global = calloc(64 << 20, 1);
    table[5 << 20] = malloc(50);
}

static void **mapped(int flags, int fd) {
    void **page = mmap(NULL, 1 << 20, PROT_READ | PROT_WRITE, flags, fd, 0);
    assert(page != MAP_FAILED);
    page[100] = malloc(50);
    return page;
}

static void in_mapping(void) { mapped(MAP_PRIVATE | MAP_ANONYMOUS, -1); }
static void in_shared_mapping(void) { mapped(MAP_SHARED | MAP_ANONYMOUS, -1); }

/* The mapping is longer than the file. */
static void in_file_mapping(void) {
    int fd = fileno(tmpfile());
    assert(!ftruncate(fd, 4096));
    mapped(MAP_SHARED, fd);
}

static void in_unmapped(void) {
    munmap(mapped(MAP_PRIVATE | MAP_ANONYMOUS, -1), 1 << 20);
    leaked_bytes = 50, leaked_blocks = 1;
}

static void in_protected_mapping(void) { mprotect(mapped(MAP_PRIVATE | MAP_ANONYMOUS, -1), 1 << 20, PROT_NONE); }

static void in_protected_block(void) {
    size_t page = getpagesize();
    char *block = global = aligned_alloc(page, 3 * page);
    *(void **)(block + page + 704) = malloc(50);
    assert(!mprotect(block + page, page, PROT_NONE));
}

static void on_stack_at_exit(void) {
    void *volatile block = malloc(50);
    report();
    exit(block == NULL);
}

static void *sleeper(void *unused) {
    void *volatile block = malloc(50);
    local = malloc(60);
    if (global) lose(70), scrub();
    sem_post(&ready);
    pause();
    puts("woken");
    _exit(block == unused);
}

static void *masker(void *unused) {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, NULL);
    return sleeper(unused);
}

/* The kernel accepts a signal stack on which the registers of a recent processor do not fit. */
static void *crash_catcher(void *unused) {
    static char stack[2048];
    assert(!sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL) || errno == ENOMEM);
    return sleeper(unused);
}

static void spin(void) {
    for (;;) continue;
}

/* As Go does, this runs on a stack too small for a signal frame, and handles SIGURG on an alternate stack. */
static void *goroutine(void *unused) {
    static char signal_stack[1 << 16];
    size_t page = getpagesize();
    char *guard = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert(!mprotect(guard, page, PROT_NONE));
    assert(!sigaltstack(&(stack_t){.ss_sp = signal_stack, .ss_size = sizeof signal_stack}, NULL));
    assert(!sigaction(SIGURG, &(struct sigaction){.sa_handler = SIG_IGN, .sa_flags = SA_ONSTACK}, NULL));
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = (stack_t){.ss_sp = guard + page, .ss_size = 256}, context.uc_link = NULL;
    makecontext(&context, spin, 0);
    sem_post(&ready);
    setcontext(&context);
    return unused;
}

static void *deaf(void *unused) {
    uint64_t all = ~0ull;
    syscall(SYS_rt_sigprocmask, SIG_SETMASK, &all, NULL, sizeof all);
    void *volatile block = malloc(50);
    sem_post(&ready);
    while (block != unused) pause();
    return NULL;
}

static void *spinner(void *unused) {
    uintptr_t hidden = ~(uintptr_t)malloc(50);
    __asm__ volatile("" : "+r"(hidden));
    scrub();
    __asm__ volatile("" : "+r"(hidden));
    uintptr_t block = ~hidden;
    __asm__ volatile("" : "+r"(block));
    sem_post(&ready);
    for (;;) __asm__ volatile("" : "+r"(block));
    return unused;
}

static void *busy(void *unused) {
    sem_post(&ready);
    for (size_t size = 1;; size = size * 7 % 5003) free(realloc(malloc(size), 2 * size));
    return unused;
}

static void *quitter(void *unused) {
    void *volatile stale = lose(80);
    return stale ? unused : NULL;
}

static void *returner(void *argument) {
    local = lose(70);
    return argument ? lose(80) : NULL;
}

static void *keeper(void *unused) { return unused ? NULL : malloc(50); }

static void joined_thread(void) {
    pthread_t thread;
    assert(!pthread_create(&thread, NULL, returner, lose(60)) && !pthread_join(thread, NULL));
}

/* The thread's result is still reachable through pthread_join. */
static void unjoined_thread(void) {
    pthread_t thread;
    assert(!pthread_create(&thread, NULL, keeper, NULL));
    usleep(200000);
}

static pthread_t start(void *(*body)(void *)) {
    pthread_t thread;
    assert(!pthread_create(&thread, NULL, body, NULL));
    if (body != quitter) sem_wait(&ready), usleep(50000);
    return thread;
}

static void blocked_thread(void) { start(sleeper); }
static void stale_below_a_thread(void) { global = &ready, start(sleeper); }
static void masking_thread(void) { start(masker); }
static void tiny_signal_stack(void) { start(crash_catcher); }
static void tiny_stack(void) { start(goroutine); }
static void deaf_thread(void) { start(deaf); }
static void in_register(void) { start(spinner); }
static void ended_thread(void) { pthread_join(start(quitter), NULL); }

static void allocating_threads(void) {
    for (int i = 0; i < 4; i++) start(busy);
}

/* After setuid, a process cannot read which system call a thread is blocked in. */
static void another_user(void) {
    (void)!setuid(65534);
    start(sleeper);
}

static void *outliver(void *unused) {
    sem_post(&ready);
    usleep(150000);
    lose(90);
    report();
    return unused;
}

static void main_thread_ended(void) {
    void *volatile stale = lose(15);
    (void)stale, start(outliver);
    pthread_exit(NULL);
}

static void leave(void) { on_stack_at_exit(); }

NO_IPA static void switch_to(ucontext_t *context) {
    void *volatile block = malloc(50);
    ucontext_t caller_context;
    assert(!swapcontext(&caller_context, context) && block);
}

/* The coroutine's stack lies above a live frame of the thread's. */
static void below_a_coroutine(void) {
    char stack[1 << 17];
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack}, context.uc_link = NULL;
    makecontext(&context, leave, 0);
    switch_to(&context);
}

NO_IPA static void litter_the_stack(void) {
    void *volatile below[2000], *block = lose(700);
    for (size_t i = 0; i < sizeof below / sizeof *below; i++) below[i] = block;
}

/* The allocator's frames overlap the stale pointers while it records a new call site. */
static void stale_under_malloc(void) {
    litter_the_stack();
    global = malloc(50);
}

static void allocate_and_return(void) { global = malloc(50); }

/* The allocator has unwound a stack that is inside the lost block. */
static void coroutine_stack(void) {
    static ucontext_t caller_context, context;
    getcontext(&context);
    context.uc_stack = (stack_t){.ss_sp = lose(1 << 16), .ss_size = 1 << 16}, context.uc_link = &caller_context;
    makecontext(&context, allocate_and_return, 0);
    assert(!swapcontext(&caller_context, &context));
    explicit_bzero(&caller_context, sizeof caller_context), explicit_bzero(&context, sizeof context);
}

static void quick_exit_(void) {
    lose(33);
    scrub();
    report();
    _exit(0);
}

/* Each block counts once. */
static void forked(void) {
    lose(10);
    global = malloc(50);
    if (!fork()) lose(200), scrub(), _exit(0);
    wait(NULL);
    leaked_bytes += 200, leaked_blocks++;
}

/* Leaks a block for each line of input. An interrupted wait is a failure. */
static void serve(void) {
    char byte;
    for (;;) {
        assert(poll(&(struct pollfd){.events = POLLIN}, 1, 100000) == 1);
        if (read(0, &byte, 1) != 1) return;
        lose(1000), scrub(), report();
    }
}

int main(int argc, char **argv) {
#define CASE(name) {#name, name}
    static const struct { const char *name; void (*run)(void); } cases[] = {
        CASE(nothing), CASE(every_size), CASE(every_function), CASE(indirect), CASE(cycle), CASE(long_list),
        CASE(behind_a_free), CASE(past_the_end), CASE(in_data), CASE(interior), CASE(in_tls), CASE(in_key),
        CASE(in_large_block), CASE(in_mapping), CASE(in_shared_mapping), CASE(in_file_mapping), CASE(in_unmapped),
        CASE(in_protected_mapping), CASE(in_protected_block), CASE(on_stack_at_exit), CASE(blocked_thread),
        CASE(masking_thread), CASE(deaf_thread), CASE(in_register), CASE(ended_thread), CASE(allocating_threads),
        CASE(main_thread_ended), CASE(below_a_coroutine), CASE(quick_exit_), CASE(forked), CASE(huge),
        CASE(stale_below_a_thread), CASE(serve), CASE(tiny_signal_stack), CASE(tiny_stack), CASE(scattered_lists),
        CASE(joined_thread), CASE(unjoined_thread), CASE(another_user), CASE(stale_under_malloc),
        CASE(coroutine_stack), CASE(in_spare_bytes),
    };
    sem_init(&ready, 0, 0);
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        if (argc < 2) puts(cases[i].name);
        else if (!strcmp(argv[1], cases[i].name)) cases[i].run(), report();
}
