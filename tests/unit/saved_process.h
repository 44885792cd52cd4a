/*
 * One stopped thread of a runtime, and the memory that its inspector read: this header, and then
 * saved memory. tests/unit/libruntime/save_process.c makes such files, and the unit tests and the
 * fuzzer replay them.
 */
#ifndef TESTS_UNIT_SAVED_PROCESS_H
#define TESTS_UNIT_SAVED_PROCESS_H

#include "libruntime/inspectors.h"

struct saved_process {
    uint64_t language, bias;
    uint64_t thread_pointer, pc;
    uint64_t registers[16]; /* by DWARF's numbers */
    uint64_t stack_size;    /* for a stepper: the bytes from the stack pointer up */
    struct op_runtime_file file;
};

/*
 * Attaches and walks. It appends a line "FUNCTION FILE:LINE" for each frame, "?" for one without a
 * name, "-" where a call of the interpreter's loop ends, and "truncated" if the walk gave up. With
 * `from_copies`, a walker's frames are named from its own copies alone. Returns attach()'s status.
 */
int replay_process(const struct saved_process *saved, struct op_memory *memory, bool from_copies,
                   struct op_buffer *text);
/* Changes the bytes of the process at `address`, in every piece that has them. */
void poke_saved_memory(struct op_memory *memory, uint64_t address, uint64_t value, size_t size);

#endif
