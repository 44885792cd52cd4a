/*
 * Compiles call frame information into an unwind table: a flat run of bytes that may be copied or
 * sent anywhere, and whose reader (table.h) does not trust it.
 *
 * The compilers append to `table`. Code that nothing describes yields no bytes, which is a valid
 * table, and damaged entries cost only their own functions. They return 0, -ENOTSUP for a machine
 * that cannot be unwound, -EFBIG or -ENOMEM.
 */
#ifndef LIBIMAGE_UNWIND_COMPILE_H
#define LIBIMAGE_UNWIND_COMPILE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "libutil/buffer.h"
#include "libutil/error.h"

struct op_elf;

/* Compiles .eh_frame, .debug_frame, Go's table, the PLT and the code that none of them describes.
 * The table is keyed by offset in the file. */
int op_unwind_compile(struct op_elf *elf, struct op_buffer *table, struct op_error *error);

struct op_unwind_debug_file {
    struct op_buffer frames; /* its .debug_frame, or nothing; the caller frees it */
    bool is_wanted;          /* set by compiling, if the image lacks what such a file may have */
};

/* Does the same with the help of the image's separate debug file. */
int op_unwind_compile_with(struct op_elf *elf, struct op_unwind_debug_file *debug,
                           struct op_buffer *table, struct op_error *error);
/* Replaces `section` by the file's .debug_frame, if it has one. Returns 0 or -ENOMEM. */
int op_unwind_read_debug_frame(const struct op_elf *elf, struct op_buffer *section);

/*
 * Compiles a jitdump's unwinding record (type 4). `record` is all that follows its 16-byte header,
 * `elf_machine` is in the dump's header, and `code_size` in the load that comes next. The table is
 * keyed by offset in that code. Also returns -EINVAL, if the record's sizes do not add up.
 */
int op_unwind_compile_jitdump(uint32_t elf_machine, const void *record, size_t record_size,
                              uint64_t code_size, struct op_buffer *table, struct op_error *error);

#endif
