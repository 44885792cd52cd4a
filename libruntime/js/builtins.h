/*
 * V8's builtins, the interpreter among them, are one block of machine code in Node's file. Some
 * versions also map or copy that block near each isolate's generated code, for shorter calls.
 */
#ifndef LIBRUNTIME_JS_BUILTINS_H
#define LIBRUNTIME_JS_BUILTINS_H

#include "libruntime/js/heap.h"

enum {
    /* Node has about 2,400 builtins in 2 MB. A build with more than this is not followed. */
    OP_V8_BUILTIN_LIMIT = 4096,
    OP_V8_BUILTIN_PAGE_LIMIT = 1024,
};

struct op_v8_builtins {
    uint64_t code, places, names; /* addresses in the process */
    uint32_t size;
    bool has_page_heads;
    uint64_t page_heads[OP_V8_BUILTIN_PAGE_LIMIT]; /* the first word of each page of the block */
};

/* Fails while the file is not yet mapped and relocated, and if its tables make no sense. */
bool op_v8_find_builtins(struct op_v8_heap *heap, struct op_v8_builtins *builtins);
bool op_v8_describe_builtins(struct op_v8_heap *heap, const struct op_v8_builtins *builtins,
                             struct op_description_writer *out);
/* Returns the start of the copy of the block that holds `address`, or 0. */
uint64_t op_v8_find_builtins_copy(struct op_v8_heap *heap, struct op_v8_builtins *builtins,
                                  uint64_t address);

#endif
