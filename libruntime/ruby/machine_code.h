/* Finds in Ruby's machine code what a stripped build has no symbols for. */
#ifndef LIBRUNTIME_RUBY_MACHINE_CODE_H
#define LIBRUNTIME_RUBY_MACHINE_CODE_H

#include "libruntime/inspect/inspector.h"

/* How code reaches a thread-local variable. */
struct op_ruby_tls {
    enum op_ruby_tls_kind {
        OP_RUBY_TLS_OFFSET,    /* `value` is the offset from the thread pointer */
        OP_RUBY_TLS_IN_TABLE,  /* it is the link-time address of a word with that offset */
        OP_RUBY_TLS_IN_MODULE, /* it is that of a module's number and an offset in its block */
    } kind;
    uint64_t value;
};

/* Decodes the first access to a thread-local variable in the function that starts at `entry`. */
bool op_ruby_find_tls(struct op_elf *elf, uint64_t entry, struct op_ruby_tls *tls);

/*
 * These return the entries of two functions, or 0. vm_exec_core() interprets bytecode. vm_exec() is
 * called once for each call from C into Ruby, and runs either vm_exec_core() or compiled code.
 */
uint64_t op_ruby_find_interpreter(struct op_elf *elf);
uint64_t op_ruby_find_vm_exec(struct op_elf *elf, uint64_t interpreter);

#endif
