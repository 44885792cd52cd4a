/*
 * The hard case for sampling: small blocks of three sites take turns in a fixed pattern, and all go
 * through one wrapper at one depth. Each of two sites leaks 100 MB, and the third churns 400 MB.
 * With "loop SIZE COUNT" it instead does nothing but malloc and free, and tells its CPU time.
 */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "site.h"

static void *volatile block;

SITE static void *allocate(size_t size)
{
    return malloc(size);
}

SITE static void *first_leak(void)
{
    return allocate(1000);
}

SITE static void *second_leak(void)
{
    return allocate(1000);
}

SITE static void *churn(void)
{
    return allocate(1000);
}

int main(int argc, char **argv)
{
    if (argc == 4) {
        for (long size = atol(argv[2]), count = atol(argv[3]); count--;)
            free(block = malloc(size));
        fprintf(stderr, "cpu seconds: %f\n", (double)clock() / CLOCKS_PER_SEC);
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
