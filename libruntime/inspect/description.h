/*
 * What a process's memory says about one piece of code: its functions, their lines, and whatever
 * else its runtime needs in order to step out of a frame. An inspector writes a description in the
 * sandbox. The daemon decodes it, without trusting it, and keeps it for later samples.
 */
#ifndef LIBRUNTIME_INSPECT_DESCRIPTION_H
#define LIBRUNTIME_INSPECT_DESCRIPTION_H

#include "libruntime/inspect/memory.h"
#include "libutil/cursor.h"

struct op_question {
    /* These three are the key under which the answer is kept. `kind` is the runtime's own, and is
     * 0 for the frames of a BPF walker. */
    uint64_t address, cookie;
    uint16_t kind;
    uint64_t hint; /* may help to find the answer, but is no part of the key */
};

enum {
    OP_GUARD_LIMIT = 6,
    /* A longer name or path is cut off at this many bytes. */
    OP_SOURCE_TEXT_LIMIT = 1024,
    /* An encoded description that is larger is dropped, and its code stays unnamed. */
    OP_DESCRIPTION_LIMIT = 512 << 10,
};
#define OP_TRUST_FOR_EVER UINT64_MAX

/* A description holds for as long as the `size` bytes at `address` have this value. */
struct op_guard {
    uint64_t address, value;
    uint64_t size; /* 1 to 8, or 0 for an unused guard */
};

/* All zeroes is an empty writer. When memory runs out, the description fails as a whole. */
struct op_description_writer {
    /*
     * For how many nanoseconds after it was read the description may name samples unchecked. With
     * 0, a sample waits until the description has been confirmed at a time after the sample's own.
     * That takes one read for each guard or, without guards, another call of describe().
     */
    uint64_t trust;
    struct op_guard guards[OP_GUARD_LIMIT];
    struct op_buffer data; /* for the runtime's step(), in any form */

    /* Private. */
    struct op_buffer functions, rows;
    uint32_t function_count, row_count;
};

/* `file` may be NULL, and `line`, where the function begins, 0. Returns the function's index. */
uint32_t op_description_add_function(struct op_description_writer *writer, const char *name,
                                     const char *file, uint32_t line);
/*
 * Says that the code from `position` up to the next greater position is at `line` of `function`.
 * Positions must not fall. Several rows of one position are a chain of inlined functions, innermost
 * first. A position before the first row stands for function 0, with no line.
 */
void op_description_add_row(struct op_description_writer *writer, uint32_t position,
                            uint32_t function, uint32_t line);
/* Pass the value that describe() went by. Guards are also checked when it returns. */
void op_description_add_guard(struct op_description_writer *writer, uint64_t address, uint64_t size,
                              uint64_t value);
/* Appends the encoded description to `out`. False if it is too large or memory ran out. */
bool op_description_encode(const struct op_description_writer *writer, struct op_buffer *out);
void op_description_writer_free(struct op_description_writer *writer);

bool op_guards_hold(const struct op_guard guards[OP_GUARD_LIMIT], struct op_memory *memory);

struct op_source_function {
    const char *name, *file; /* the file is "" if unknown */
    uint32_t line;
    uint64_t stored; /* zero at first; for whoever keeps the description */
};

struct op_source_row {
    uint32_t position, function, line;
};

/* One allocation, which the caller frees with free(). */
struct op_description {
    size_t bytes;  /* of the allocation */
    uint64_t hash; /* of all that it says, but not of its guards */
    uint64_t trust;
    struct op_guard guards[OP_GUARD_LIMIT];
    const void *data; /* 8-aligned */
    size_t data_size;
    struct op_source_function *functions;
    const struct op_source_row *rows;
    uint32_t function_count, row_count;
};

/* Returns NULL if the bytes are malformed or memory runs out. */
struct op_description *op_description_decode(const void *bytes, size_t size);
/* Returns how many rows hold at `position`, and the innermost of them. 0 if it has no function. */
size_t op_description_rows_at(const struct op_description *description, uint32_t position,
                              const struct op_source_row **rows);

/* Returns the data as a struct of `size` bytes, or NULL if there are fewer or no description. */
static inline const void *op_description_data(const struct op_description *description, size_t size)
{
    return description && description->data_size >= size ? description->data : NULL;
}

#endif
