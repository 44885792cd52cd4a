/* Where CPython keeps what we read. BPF code includes this header too. */
#ifndef LIBRUNTIME_PYTHON_LAYOUT_H
#define LIBRUNTIME_PYTHON_LAYOUT_H

#include <stdint.h>

/*
 * Members that are named after a field of CPython's are its offset in that structure. A field that
 * a version lacks is 0 where that can be no real offset, and is otherwise told by `minor`.
 */
struct op_python_layout {
    uint64_t runtime; /* the address of _PyRuntime */
    uint32_t minor;   /* 11 for 3.11 */

    uint32_t runtime_interpreters;
    uint32_t interpreter_next, interpreter_threads;
    uint32_t thread_next, thread_interpreter, thread_id;
    /* From 3.10 to 3.12, each call of the interpreter's loop has a "cframe" on the C stack. In 3.11
     * and 3.12 that, and not the thread, points to the innermost frame. */
    uint32_t thread_frame, thread_cframe;
    uint32_t cframe_frame, cframe_previous;

    uint32_t frame_previous, frame_code;
    uint32_t frame_position; /* an index up to 3.10, and then a pointer into the bytecode */
    uint32_t frame_entry;    /* `is_entry` in 3.11, and then `owner` */
    uint32_t frame_copy;     /* in a free-threaded build, which copy of the bytecode it runs */
    uint32_t frame_size;     /* up to the end of the last of these */

    uint32_t code_first_line; /* the lowest of these offsets */
    uint32_t code_version, code_file, code_name, code_lines;
    uint32_t code_copies;
    uint32_t code_size;     /* from `code_first_line` up to the end of the last of these */
    uint32_t code_bytecode; /* from 3.11 on, the bytecode is part of the code object */

    uint32_t bytes_length, bytes_data;
    uint32_t string_length, string_state;
    uint32_t string_kind_bit; /* where `kind` lies in the state; `compact` and `ascii` follow it */
    uint32_t string_ascii_data, string_compact_data;
};

#endif
