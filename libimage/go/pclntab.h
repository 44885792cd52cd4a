/*
 * Go's table of functions, the "pclntab", from Go 1.18 on. The Go runtime needs it for its own
 * stack traces, so it survives stripping. It gives each function's name, lines, inlined calls and
 * frame size. This file knows only the format; libimage/elf/go_table.h finds the table in a file.
 */
#ifndef LIBIMAGE_GO_PCLNTAB_H
#define LIBIMAGE_GO_PCLNTAB_H

#include "libutil/cursor.h"

/* A view of the table's parts. It borrows the bytes, which may be anything. */
struct op_go_table {
    uint64_t function_count;
    uint8_t instruction_size; /* the unit in which the table counts code */
    bool has_start_lines;     /* Go 1.20 added them, and changed the layout of inlined calls */
    struct op_cursor names, unit_files, files, values, functions;

    /* These two are not in the table itself. Whoever found the table sets them. */
    uint64_t text;             /* the address from which the functions' offsets count */
    struct op_cursor funcdata; /* holds the inlined calls; empty if it was not found */
};

struct op_go_function {
    uint64_t start, end;
    uint32_t name;     /* an offset in `names` */
    bool is_top_frame; /* a stack begins with this function */
    bool writes_sp;    /* it sets the stack pointer, so its frame size cannot be relied on */
    bool is_assembly;  /* its frame need not look like those that the compiler makes */

    /* These are offsets in `values`, but for the last two. */
    uint32_t frame_sizes, file_numbers, lines, inline_indexes;
    uint32_t first_file;    /* an index in `unit_files` */
    uint32_t inlined_calls; /* an offset in `funcdata`, or UINT32_MAX */
};

/* Returns false unless the bytes begin with the header of a table whose format is known. */
bool op_go_table_parse(struct op_cursor bytes, struct op_go_table *table);
/* Returns false for an entry that is damaged, or that stands for code which Go did not compile. */
bool op_go_function_get(const struct op_go_table *table, uint64_t index,
                        struct op_go_function *function);
bool op_go_function_at(const struct op_go_table *table, uint64_t address,
                       struct op_go_function *function);
/* Returns the name at an offset in `names`, or "". */
const char *op_go_name(const struct op_go_table *table, uint32_t offset);

/* Reads a value that changes along a function's code, such as its frame's size, piece by piece. */
struct op_go_values {
    uint64_t start, end; /* the code in which `value` holds */
    int32_t value;

    /* Private. */
    struct op_cursor unread;
    uint8_t instruction_size;
};

struct op_go_values op_go_values_start(const struct op_go_table *table,
                                       const struct op_go_function *function, uint32_t offset);
bool op_go_values_next(struct op_go_values *values);

/* The strings lie in the table. */
struct op_go_frame {
    const char *function;
    const char *file; /* NULL if unknown */
    uint32_t line;    /* 0 if unknown */
};

/*
 * Gives the frames at an address in `function`, innermost first: the inlined functions, and last
 * the function itself. Returns their number, which is 0 if they are damaged or more than `limit`.
 */
size_t op_go_frames(const struct op_go_table *table, const struct op_go_function *function,
                    uint64_t address, struct op_go_frame *frames, size_t limit);
/* Returns true if `funcdata` holds the inlined calls that the table's first functions refer to. */
bool op_go_funcdata_fits(const struct op_go_table *table);

#endif
