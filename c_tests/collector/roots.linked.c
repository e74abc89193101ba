/* A block survives while any kind of root points into it or one past its end. If a thread cannot be
   suspended, the collector frees nothing and prints a diagnostic. Blocking calls resume after a collection. */
#include "trees.h"

#include <poll.h>

enum { DEPTH = 4 };

static void *volatile in_data;
static __thread void *volatile in_tls;
static sem_t ready, done;

NO_IPA static void store_tree(void *volatile *root, size_t size, size_t offset) {
    *root = (char *)build_tree(DEPTH, 1, size) + offset;
}

static void make_garbage(void) {
    for (int round = 0; round < 3; round++) {
        CHECK(jmalloc_gc_collect() >= 0);
        for (size_t size = 32; size <= 8 * KIB; size *= 4) build_tree(8, 7, size);
    }
}

static void *hold_trees(void *blocks_suspend_signal) {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, NULL);
    uint64_t full_mask = ~0ull;
    if (blocks_suspend_signal) syscall(SYS_rt_sigprocmask, SIG_SETMASK, &full_mask, NULL, sizeof full_mask);
    struct node *tree = build_tree(DEPTH, 1, 32);
    store_tree(&in_tls, 32, 0);
    sem_post(&ready);
    CHECK(sem_wait(&done) == 0 && is_tree_intact(tree, DEPTH, 1) && is_tree_intact(in_tls, DEPTH, 1));
    return NULL;
}

static void *wait_for_input(void *pipe) {
    sem_post(&ready);
    CHECK(poll(&(struct pollfd){.fd = *(int *)pipe, .events = POLLIN}, 1, -1) == 1);
    return NULL;
}

static void collect_with_unresponsive_thread(void *unused) {
    start_thread(hold_trees, &unused);
    sem_wait(&ready);
    build_tree(8, 1, 32);
    long before = get_in_use_bytes();
    CHECK(jmalloc_gc_collect() == -1 && get_in_use_bytes() == before);
}

int main(void) {
    int pipe_fds[2];
    CHECK(!sem_init(&ready, 0, 0) && !sem_init(&done, 0, 0) && !pipe(pipe_fds));
    void *volatile *mapped = mmap(NULL, MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    volatile uintptr_t hidden_small = ~(uintptr_t)malloc(64), hidden_large = ~(uintptr_t)calloc(50, MIB);
    void *volatile on_stack;
    /* This mapping imitates the stack of a thread that has exited. */
    char *guard = mmap(NULL, 64 * KIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
    void *volatile *top = (void **)(guard + 64 * KIB), *volatile *in_coroutine = top - 2000;
    CHECK(!mprotect(guard, get_page_size(), PROT_NONE));
    top[-3] = (void *)&top[-3], top[-2] = guard, top[-1] = (void *)(64 * KIB);
    store_tree(in_coroutine, 128, 0);
    store_tree(&in_data, 32, 32), store_tree(&in_tls, 2048, 1000), store_tree(&on_stack, 8192, 8192);
    store_tree(mapped + 999, 128, 0);
    store_tree((void **)~hidden_small, 512, 0), store_tree((void **)~hidden_large + MIB, 512, 0);
    pthread_t threads[] = {start_thread(hold_trees, NULL), start_thread(wait_for_input, pipe_fds)};
    sem_wait(&ready), sem_wait(&ready), usleep(200000);
    CHECK(jmalloc_gc_collect() >= 0 && write(pipe_fds[1], "", 1) == 1);
    join_thread(threads[1]);
    make_garbage();
    CHECK(setuid(getuid()) == 0); /* glibc's setuid also uses the suspend signal. */
    sem_post(&done);
    join_thread(threads[0]);

    void *trees[] = {(char *)in_data - 32, (char *)in_tls - 1000,   (char *)on_stack - 8192,
                     mapped[999],          *(void **)~hidden_small, ((void **)~hidden_large)[MIB],
                     *in_coroutine};
    for (size_t i = 0; i < ARRAY_LENGTH(trees); i++) CHECK_MSG(is_tree_intact(trees[i], DEPTH, 1), "for root %zu", i);
    struct child child = run_forked(collect_with_unresponsive_thread, NULL);
    CHECK_CHILD(child, child.status == 0 && is_single_diagnostic(child.err) && contains(child.err, "frees nothing"));
}
