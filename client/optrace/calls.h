/* What calls.c and the assembly share to handle a traced call. */
#ifndef CLIENT_OPTRACE_CALLS_H
#define CLIENT_OPTRACE_CALLS_H

#include "client/optrace/table.h"

#define OP_TRACE_SITE_BITS 16
#define OP_TRACE_SITES (1 << OP_TRACE_SITE_BITS)
#define OP_TRACE_THUNK_BYTES 16

#define OP_HOOK_SLOT 0
#define OP_HOOK_FUNCTION 8
#define OP_THREAD_AREA 0
#define OP_THREAD_EPOCH 8
#define OP_COUNTER_SHIFT 5

#ifndef __ASSEMBLER__
#include "client/optrace/module.h"

#pragma GCC visibility push(hidden)

/* One imported function of one module. */
struct op_hook {
    const uintptr_t *slot; /* in the module's GOT, which stays the loader's own */
    uint32_t function;     /* in the table; 0 until the first call that finds the slot bound */
    uint8_t hazard;
    bool silent;          /* not selected, but op_must_be_hooked() */
    const uint8_t *stub;  /* what redirected instructions read instead of the slot */
    struct op_hook *self; /* what the stub pushes */
    const struct op_trace_module *module;
    const Elf64_Sym *symbol;
    struct op_definition expected; /* where the loader is going to bind the slot */
};

/* Stubs jump to one of these. The first is a fast path for --count. */
void op_trace_counting_entry(void);
void op_trace_entry(void);

extern const uint8_t op_trace_thunks[];
extern uintptr_t op_trace_sites[OP_TRACE_SITES];

/* Counts a call. Returns the thunk that is to make it, or NULL for a plain jump. */
const void *op_trace_enter(struct op_hook *hook, uintptr_t *return_slot);
void op_trace_leave(const uintptr_t *return_slot);
/* An unwinder calls this as an exception passes a thunk. */
int op_trace_personality(int version, int actions, uint64_t kind, void *exception, void *context);
/* Call this before the first traced call, once the vDSO is among the modules. */
void op_trace_find_clock(void);

#pragma GCC visibility pop

#endif
#endif
