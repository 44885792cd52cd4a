/* The allocator that the program would use without this library. */
#ifndef CLIENT_OPHEAP_MALLOC_H
#define CLIENT_OPHEAP_MALLOC_H

#include <stdbool.h>
#include <stddef.h>

#pragma GCC visibility push(hidden)

struct op_allocator {
    void *(*malloc)(size_t size);
    int (*posix_memalign)(void **block, size_t alignment, size_t size);
    void (*free)(void *block);
};

/*
 * Returns the functions that the program's own calls reach, leaving out ours. They come after this
 * library, unless the program itself defines them.
 */
const struct op_allocator *op_heap_allocator(void);

/* Returns whether a definition of `name` comes before ours in the loader's order. */
bool op_heap_is_replaced(const char *name);
/* Looks up the definition that follows ours, and leaves no error for dlerror() if there is none. */
void *op_heap_find_next(const char *name);

#pragma GCC visibility pop

#endif
