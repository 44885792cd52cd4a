/*
 * The interface of the parsers of the files in which a runtime names its code. A parser is a
 * function of the bytes that it is fed: it knows no file, process or clock. So its operations have
 * no pid, and a time only if the format has one.
 */
#ifndef LIBRUNTIME_COMMON_PARSER_H
#define LIBRUNTIME_COMMON_PARSER_H

#include "libutil/range_op.h"

/* A longer line, with its newline, is refused. A longer name in a jitdump is cut to this. */
#define OP_JIT_LINE_LIMIT 8192

struct op_jit_parser {
    /*
     * Returns how many of the bytes it is done with; the caller offers the others again, with what
     * follows them. Offering fewer than `wanted` is of no use.
     */
    size_t (*feed)(struct op_jit_parser *parser, const void *bytes, size_t size,
                   const struct op_range_sink *sink);
    /* Optional. Call it when the writer has ended, to use a last line that has no newline. */
    void (*finish)(struct op_jit_parser *parser, const struct op_range_sink *sink);
    void (*destroy)(struct op_jit_parser *parser);
    size_t wanted;
};

/* Starts an operation on `size` bytes at `start`. Returns false for an empty or refused range. */
bool op_jit_range(struct op_range_op *op, enum op_range_verb verb, uint64_t start, uint64_t size,
                  const struct op_range_sink *sink);

#endif
