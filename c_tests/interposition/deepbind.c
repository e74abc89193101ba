/* A plug-in that is loaded with RTLD_DEEPBIND, or a caller of dlsym on any handle, would find glibc's free and
   pass it our blocks. Both get our functions instead. dlopen still sees its real caller. */
#include "test.h"

static void use_plugin(void *flags) {
    char path[PATH_MAX];
    /* $ORIGIN is the directory of dlopen's caller. */
    CHECK(dlopen("$ORIGIN/deepbind.plugin", RTLD_DEEPBIND | (int)(long)flags));
    void *(*exchange_blocks)(void *) = dlsym(dlopen(get_plugin_path(path), RTLD_LAZY | RTLD_NOLOAD), "exchange_blocks");
    free(exchange_blocks(malloc(100)));
}

static void use_libc_handle(void *unused) {
    (void)unused;
    void (*libc_free)(void *) = dlsym(dlopen("libc.so.6", RTLD_LAZY), "free");
    libc_free(strdup("text"));
}

static void use_plugin_handle(void *unused) {
    (void)unused;
    char path[PATH_MAX];
    ((void (*)(void *))dlsym(dlopen(get_plugin_path(path), RTLD_LAZY), "free"))(strdup("text"));
}

static void use_base_namespace(void *unused) {
    (void)unused;
    char path[PATH_MAX];
    void *plugin = dlmopen(LM_ID_BASE, get_plugin_path(path), RTLD_NOW | RTLD_DEEPBIND);
    free(((void *(*)(void *))dlsym(plugin, "exchange_blocks"))(malloc(100)));
}

int main(int argc, char **argv) {
    (void)argv;
    struct child children[] = {run_forked(use_plugin, (void *)RTLD_NOW), run_forked(use_plugin, (void *)RTLD_LAZY),
                               run_forked(use_libc_handle, NULL), run_forked(use_plugin_handle, NULL),
                               run_forked(use_base_namespace, NULL)};
    for (size_t i = 0; i < ARRAY_LENGTH(children); i++) CHECK_CHILD(children[i], children[i].status == 0);
    if (argc > 1) return 0;
    run_self("mode", STRING_LIST("JMALLOC_BACKEND=system"));
    run_self("mode", STRING_LIST("JMALLOC_CHECK=1"));
}
