/* Hooks are called once for each block, may allocate, and can be installed and removed while other threads
   run. */
#include "test.h"

#include <jmalloc.h>

struct hook_calls {
    long allocations, frees;
    void *allocated, *freed;
    size_t size;
};

static void on_allocate(void *block, size_t size, void *context) {
    struct hook_calls *hook_calls = context;
    __atomic_add_fetch(&hook_calls->allocations, 1, __ATOMIC_RELAXED);
    hook_calls->allocated = block, hook_calls->size = size;
    free(strdup("a hook may allocate"));
    errno = EIO;
}

static void on_free(void *block, void *context) {
    struct hook_calls *hook_calls = context;
    CHECK(malloc_usable_size(block) > 0);
    __atomic_add_fetch(&hook_calls->frees, 1, __ATOMIC_RELAXED);
    hook_calls->freed = block;
    errno = EIO;
}

static void test_hooks_see_each_call(void) {
    static struct hook_calls hook_calls;
    jmalloc_hooks hooks = {on_allocate, on_free, &hook_calls};
    exercise_all_tiers();
    CHECK(jmalloc_install_hooks(&hooks) == 0 && jmalloc_install_hooks(&hooks) == EEXIST);
    for (size_t i = 0; i < ARRAY_LENGTH(TIER_SIZES); i++) {
        void *block = calloc(TIER_SIZES[i], 1), *old = opaque(block);
        CHECK(hook_calls.allocated == block && hook_calls.size == TIER_SIZES[i]);
        block = realloc(block, 77);
        CHECK(hook_calls.freed == old && hook_calls.allocated == block && hook_calls.size == 77);
        CHECK_ENOMEM(realloc(opaque(block), IMPOSSIBLE_SIZE));
        errno = 0;
        free(opaque(block)), free(opaque(NULL));
        CHECK(hook_calls.freed == block && errno == 0);
    }
    CHECK(jmalloc_remove_hooks(&hooks) == 0 && jmalloc_remove_hooks(&hooks) == ENOENT);
    exercise_all_tiers();
    CHECK(hook_calls.allocations == 2 * ARRAY_LENGTH(TIER_SIZES) && hook_calls.frees == hook_calls.allocations);
}

static void test_hook_capacity(void) {
    jmalloc_hooks hooks[9] = {0};
    for (int i = 0; i < 9; i++) CHECK(jmalloc_install_hooks(&hooks[i]) == (i < 8 ? 0 : ENOSPC));
    free(malloc(1));
    for (int i = 0; i < 8; i++) CHECK(jmalloc_remove_hooks(&hooks[i]) == 0);
    CHECK(jmalloc_install_hooks(NULL) == EINVAL && jmalloc_remove_hooks(NULL) == ENOENT);
}

static void remove_self(void *block, void *hooks) {
    (void)block;
    CHECK(jmalloc_remove_hooks(hooks) == 0);
}

static void test_hook_removes_itself(void) {
    jmalloc_hooks hooks = {NULL, remove_self, &hooks};
    CHECK(jmalloc_install_hooks(&hooks) == 0);
    free(malloc(1)), free(malloc(1));
    CHECK(jmalloc_remove_hooks(&hooks) == ENOENT);
}

/* Odd while hooks are installed. */
static long epoch, checked_calls;
static bool done;
static __thread long thread_hook_calls;

static void count_thread_call(void *block, size_t size, void *is_installed) {
    (void)block, (void)size;
    thread_hook_calls++;
    CHECK(__atomic_load_n((bool *)is_installed, __ATOMIC_SEQ_CST));
}

static void *churn(void *seed) {
    uint64_t state = (uintptr_t)seed;
    while (!__atomic_load_n(&done, __ATOMIC_RELAXED)) {
        long before = __atomic_load_n(&epoch, __ATOMIC_SEQ_CST), hook_calls = thread_hook_calls;
        free(malloc(random_size(&state, 12)));
        if (before % 2 == 0 || before != __atomic_load_n(&epoch, __ATOMIC_SEQ_CST)) continue;
        CHECK(thread_hook_calls == hook_calls + 1);
        __atomic_add_fetch(&checked_calls, 1, __ATOMIC_RELAXED);
    }
    return NULL;
}

static void allocate_in_child(void *unused) { free(malloc(1)), (void)unused; }

static void test_install_with_running_threads(void) {
    pthread_t threads[3];
    for (uintptr_t i = 0; i < ARRAY_LENGTH(threads); i++) threads[i] = start_thread(churn, (void *)i);
    for (int round = 0; round < 200; round++) {
        bool is_installed = true;
        jmalloc_hooks hooks = {count_thread_call, NULL, &is_installed};
        CHECK(jmalloc_install_hooks(&hooks) == 0);
        __atomic_add_fetch(&epoch, 1, __ATOMIC_SEQ_CST);
        usleep(200);
        if (round % 20 == 0) CHECK(run_forked(allocate_in_child, NULL).status == 0);
        __atomic_add_fetch(&epoch, 1, __ATOMIC_SEQ_CST);
        CHECK(jmalloc_remove_hooks(&hooks) == 0);
        __atomic_store_n(&is_installed, false, __ATOMIC_SEQ_CST);
        usleep(200);
    }
    __atomic_store_n(&done, true, __ATOMIC_RELAXED);
    for (size_t i = 0; i < ARRAY_LENGTH(threads); i++) join_thread(threads[i]);
    CHECK(checked_calls > 0 && jmalloc_verify_heap() == 0);
}

int main(int argc, char **argv) {
    (void)argv;
    test_hooks_see_each_call();
    test_hook_capacity();
    test_hook_removes_itself();
    test_install_with_running_threads();
    if (argc == 1) run_self("again", STRING_LIST("JMALLOC_BACKEND=system"));
}
