/* Puts the text of a name or path into a cookie, for runtimes that reuse the addresses of both. */
#ifndef LIBRUNTIME_INSPECT_WALK_TEXT_H
#define LIBRUNTIME_INSPECT_WALK_TEXT_H

#include "libruntime/inspect/walker.h"

enum {
    /* So many bytes at the end of a text go into its hash, and so does its length. */
    OP_WALK_HASHED_BYTES = 64,
};

/* Bytes in the process. */
struct op_walk_text {
    uint64_t address, size;
};

/* Overwrites the block. Returns 0 if the text cannot be read. */
OP_WALKER uint64_t op_walk_hash_text(struct op_walk *walk, struct op_walk_block *block,
                                     struct op_walk_text text)
{
    uint64_t tail = text.size < OP_WALK_HASHED_BYTES ? text.size : OP_WALK_HASHED_BYTES;
    uint64_t hash = text.size;
    __builtin_memset(__builtin_assume_aligned(&block->bytes[0], 8), 0, OP_WALK_HASHED_BYTES);
    if (!op_walk_fetch(walk, block, text.address + text.size - tail, tail))
        return 0;
    for (uint64_t offset = 0; offset < OP_WALK_HASHED_BYTES; offset += sizeof(uint64_t))
        hash = op_walk_mix(hash, op_walk_field(block, offset));
    return hash | 1;
}

#endif
