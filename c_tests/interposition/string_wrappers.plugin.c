/* Like fakechroot, wraps realpath and defines glibc's related functions in terms of it. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

char *realpath(const char *path, char *result) {
    __typeof__(&realpath) next = dlsym(RTLD_NEXT, "realpath");
    return next(strcmp(path, "/virtual") == 0 ? "/" : path, result);
}

char *canonicalize_file_name(const char *path) { return realpath(path, NULL); }

char *__realpath_chk(const char *path, char *result, size_t size) { return size ? realpath(path, result) : NULL; }

char *strndup(const char *text, size_t size) { return size ? strcpy(malloc(8), text[0] ? "wrapped" : "") : NULL; }

char *strdup(const char *text) { return strndup(text, 1); }
