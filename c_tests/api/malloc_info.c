/* malloc_info writes well-formed XML about the library's heap, even to a stream that allocates as it grows.
   It rejects options other than 0. */
#include "test.h"

enum { SIZE = 1000, BLOCKS = 20000 };
static void *blocks[BLOCKS];

int main(void) {
    char *xml;
    size_t length;
    FILE *stream = open_memstream(&xml, &length);
    errno = 0;
    int result = malloc_info(1, stream);
    /* glibc returns the error code, although its manual page specifies -1 with errno. */
    CHECK(result == EINVAL || (result == -1 && errno == EINVAL));
    CHECK(ftell(stream) == 0);

    allocate_all(blocks, BLOCKS, SIZE);
    free(blocks[0]);
    free(malloc(32 * MIB));
    CHECK(malloc_info(0, stream) == 0 && fclose(stream) == 0);
    CHECK_MSG(strstr(xml, "<malloc version=\"") == xml && contains(xml, "</malloc>\n"), "in:\n%s", xml);
    int closed = count_occurrences(xml, "</");
    int opened = count_occurrences(xml, "<") - closed - count_occurrences(xml, "/>");
    CHECK_MSG(opened == closed, "in:\n%s", xml);
    CHECK(parse_number_after(xml, "<system type=\"current\" size=\"") >= SIZE * BLOCKS);

    /* Every element that glibc writes is there, in the same order. */
    const char *const *expected = STRING_LIST(
        "<heap nr=\"0\">", "<sizes>", "<size from=", "<unsorted from=", "</sizes>", "<total type=\"fast\"",
        "<total type=\"rest\"", "<system type=\"current\"", "<system type=\"max\"", "<aspace type=\"total\"",
        "<aspace type=\"mprotect\"", "</heap>", "<total type=\"fast\"", "<total type=\"rest\"", "<total type=\"mmap\"",
        "<system type=\"current\"", "<system type=\"max\"", "<aspace type=\"total\"", "<aspace type=\"mprotect\"");
    for (const char *rest = xml; *expected; expected++)
        CHECK_MSG((rest = strstr(rest, *expected)), "for %s in:\n%s", *expected, xml);
}
