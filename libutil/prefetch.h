#ifndef LIBUTIL_PREFETCH_H
#define LIBUTIL_PREFETCH_H

/*
 * Begins to fetch memory that will soon be used. Any address will do. gcc takes a function that
 * only calls __builtin_prefetch() to have no effect, and deletes its calls. The empty assembly
 * stops that.
 */
static inline void op_prefetch(const void *address)
{
    __builtin_prefetch(address);
    __asm__ volatile("");
}

#endif
