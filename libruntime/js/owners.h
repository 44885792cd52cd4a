/* Finds the function that a BytecodeArray belongs to. */
#ifndef LIBRUNTIME_JS_OWNERS_H
#define LIBRUNTIME_JS_OWNERS_H

#include "libruntime/js/heap.h"
#include "libutil/table.h"

/* All zeroes is ready for use. */
struct op_v8_owners {
    struct op_table roots;  /* a Heap to the address of its pointer to the list of scripts */
    struct op_table places; /* a BytecodeArray to where its function was last seen */
    uint32_t next_script;   /* where the search goes on */
    uint64_t rested;        /* the time at which the searches so far will have been paid for */
};

/*
 * Returns the SharedFunctionInfo, or 0. `hint` may be a JSFunction that runs the bytecode. It adds
 * five guards to `out`, which hold for as long as that function lives and keeps this bytecode.
 */
uint64_t op_v8_find_owner(struct op_v8_heap *heap, struct op_v8_owners *owners, uint64_t bytecode,
                          uint64_t hint, struct op_description_writer *out);
void op_v8_owners_free(struct op_v8_owners *owners);

#endif
