/* A function whose symbol and file name contain HTML markup; the symbol also has a terminal escape. */
#include <stdlib.h>

void *named(void) __asm__("\"</script></iframe><img src=x onerror=document.title='run'>;\033[2J\"");

#line 1 "<b>]]></style>.c"
__attribute__((noipa)) void *named(void) {
    void *volatile block = malloc(1 << 20);
    return block;
}

int main(void) { return !named(); }
