/*
 * Obeys one letter at a time from a FIFO, and prints it when it is done: "a" and "b" allocate, "f"
 * frees what "a" got, "m" allocates many blocks and "F" frees those.
 */
#include <stdio.h>
#include <stdlib.h>

#include "site.h"

#define MIB ((size_t)1 << 20)
#define MANY 12000

static void *volatile first, *volatile second, *volatile many[MANY];

SITE static void site_a(void)
{
    first = malloc(2 * MIB);
}

SITE static void site_b(void)
{
    second = malloc(3 * MIB);
}

int main(int argc, char **argv)
{
    FILE *orders = fopen(argv[argc - 1], "r+");
    for (int order; (order = getc(orders)) != 'q'; fflush(stdout)) {
        if (order == 'a')
            site_a();
        else if (order == 'b')
            site_b();
        else if (order == 'f')
            free(__atomic_exchange_n(&first, NULL, __ATOMIC_RELAXED));
        for (int i = 0; order == 'm' && i < MANY; i++)
            many[i] = malloc(MIB);
        for (int i = 0; order == 'F' && i < MANY; i++)
            free(many[i]);
        putchar(order);
    }
    return 0;
}
