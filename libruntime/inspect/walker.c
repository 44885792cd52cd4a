#include "libruntime/inspect/walker.h"

#include <stddef.h>
#include <string.h>

#include "libruntime/inspect/memory.h"

bool op_walk_read(struct op_walk *walk, uint64_t address, void *bytes, uint32_t size)
{
    return op_memory_read(walk->memory, address, bytes, size);
}

/* A replay has no earlier samples, so everything in it is new. */
bool op_walk_remember(struct op_walk *walk, uint64_t value)
{
    (void)walk, (void)value;
    return true;
}

void op_walk_begin(struct op_walk *walk, struct op_memory *memory)
{
    memset(walk, 0, offsetof(struct op_walk, entries));
    walk->memory = memory;
}
