/*
 * The hard case for sampling: small blocks of three sites take turns in a fixed pattern, and all go
 * through one wrapper at one depth. Each of two sites leaks 100 MB, and the third churns 400 MB.
 * With "loop COUNT SIZE" it instead does nothing but malloc and free.
 */
#include <stdlib.h>

#define SITE __attribute__((noipa, optimize("no-optimize-sibling-calls"))) static void *

static void *volatile block;

SITE allocate(size_t size)
{
    return malloc(size);
}

SITE first_leak(void)
{
    return allocate(1000);
}

SITE second_leak(void)
{
    return allocate(1000);
}

SITE churn(void)
{
    return allocate(1000);
}

int main(int argc, char **argv)
{
    if (argc == 4) {
        for (long count = atol(argv[2]), size = atol(argv[3]); count--;)
            free(block = malloc(size));
        return 0;
    }
    for (int i = 0; i < 100000; i++) {
        block = first_leak();
        block = second_leak();
        for (int j = 0; j < 4; j++)
            free(churn());
    }
    return 0;
}
