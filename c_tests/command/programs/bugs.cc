// Usage: bugs CASE SIZE. Commits one heap error, and prints "survived" if execution continues.
#include <malloc.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cassert>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <new>
#include <string_view>
#include <thread>
#include <vector>

#define NO_IPA __attribute__((noipa))

NO_IPA char *make(size_t size) { return static_cast<char *>(malloc(size)); }
NO_IPA void drop(void *block) { free(block); asm(""); }
NO_IPA void poke(volatile char *address) { *address = 0; }
NO_IPA char peek(volatile char *address) { return *address; }
NO_IPA void *hide(void *block) { return block; }

static void churn(size_t count, size_t size) {
    while (count--) drop(make(size));
}

static void use_correctly(size_t size) {
    char *block = make(size), *zeros = static_cast<char *>(calloc(size, 1));
    assert(malloc_usable_size(block) == size);
    assert(!size || (peek(block) == '\xcd' && peek(block + size - 1) == '\xcd' && !zeros[0] && !zeros[size - 1]));
    memset(block, 7, size);
    char *moved = static_cast<char *>(realloc(hide(block), size + 1));
    assert(moved != block && (!size || moved[size - 1] == 7) && peek(moved + size) == '\xcd');
    drop(moved), drop(zeros);
    for (size_t align = 8; align <= 4 << 20; align *= 8) {
        void *aligned = memalign(align, size);
        assert(reinterpret_cast<size_t>(aligned) % align == 0);
        drop(memset(aligned, 1, size));
    }
    auto alignment = std::align_val_t(128);
    operator delete(operator new(size), size);
    operator delete[](operator new[](size), size);
    operator delete[](operator new[](size, std::nothrow), std::nothrow);
    operator delete(operator new(size, alignment), size, alignment);
    operator delete[](operator new[](size, alignment, std::nothrow), size, alignment);
    operator delete[](hide(nullptr), 5);
    drop(make(1));
}

int main(int, char **argv) {
    std::string_view name = argv[1];
    size_t size = strtoull(argv[2], nullptr, 0);
    std::vector<char *> live_blocks(name == "crowded" || name == "crowded_first" ? 100000 : 0);
    char *first = make(size);
    for (char *&live_block : live_blocks) poke(live_block = make(24));
    char *block = make(size), local[32];
    static char variable[32];

    if (name == "none") use_correctly(size), drop(block);
    if (name == "overrun" || name == "crowded") poke(block + size), drop(block);
    if (name == "crowded_first") peek(first + size);
    if (name == "overrun_kept") poke(block + size);
    if (name == "overrun_then_realloc") poke(block + size), drop(realloc(block, 2 * size + 1));
    if (name == "overrun_aligned") poke((block = static_cast<char *>(memalign(256, size))) + size), drop(block);
    if (name == "underrun") poke(block - 1), drop(block);
    if (name == "read_beyond") peek(block + size);
    if (name == "write_freed") drop(block), poke(block + size / 2);
    if (name == "write_freed_then_churn") drop(block), poke(block), churn(50000, 1000), churn(300, 1 << 20);
    if (name == "read_freed") drop(block), peek(block);
    if (name == "write_replaced") hide(realloc(hide(block), size)), poke(block);
    if (name == "double_free") drop(block), churn(size > 50000 ? 2 : 1000, size), make(size), drop(block);
    if (name == "realloc_freed") drop(block), hide(realloc(hide(block), 8));
    if (name == "interior") drop(block + 1);
    if (name == "before") drop(block - 16);
    if (name == "stack") drop(local);
    if (name == "global") drop(variable);
    if (name == "new_free") drop(operator new(size));
    if (name == "malloc_delete") operator delete(block);
    if (name == "array_delete") operator delete(hide(operator new[](size)));
    if (name == "new_array_delete") operator delete[](hide(operator new(size)));
    if (name == "aligned_delete") operator delete(hide(operator new(size, std::align_val_t(64))));
    if (name == "wrong_size") operator delete(hide(operator new(size)), size + 1);
    if (name == "in_thread") std::thread(drop, block).join(), poke(block);
    if (name == "in_child" && !fork()) poke(block + size), _exit(0);
    if (name == "as_nobody" && !fork()) (void)!setuid(65534), poke(block + size), _exit(0);
    if (name == "before_fork") poke(block + size), fork();
    if (name == "null") poke(static_cast<char *>(hide(nullptr)));
    wait(nullptr);
    puts("survived");
}
