/*
 * What the readers of a runtime's files share. A parser is a function of the bytes that it is fed:
 * it knows no file, process or clock.
 */
#ifndef LIBRUNTIME_PARSER_H
#define LIBRUNTIME_PARSER_H

#include "libutil/range_op.h"

enum {
    OP_JIT_LINE_LIMIT = 8192, /* with its newline; also the longest name */
};

struct op_jit_sink {
    void *context;
    /* Has no pid, and a time only if the format does. What it points to lasts for the call. */
    void (*operation)(void *context, const struct op_range_op *op);
    /* Some input was left out. The reason is a constant, and never quotes the input. */
    void (*refusal)(void *context, const char *reason);
};

struct op_jit_parser {
    /*
     * Returns how many of the bytes it is done with; the caller offers the others again, with what
     * follows them. Offering fewer than `wanted` is of no use.
     */
    size_t (*feed)(struct op_jit_parser *parser, const void *bytes, size_t size,
                   const struct op_jit_sink *sink);
    /* The writer has ended: uses an unfinished tail. NULL if that is never of use. */
    void (*finish)(struct op_jit_parser *parser, const struct op_jit_sink *sink);
    void (*destroy)(struct op_jit_parser *parser);
    size_t wanted;
};

/* Each returns NULL when memory runs out. */
struct op_jit_parser *op_perf_map_parser_create(void);
struct op_jit_parser *op_pypy_log_parser_create(void);
struct op_jit_parser *op_jitdump_parser_create(void);

/* Starts an operation on `size` bytes at `start`. False if there is nothing to pass on. */
bool op_jit_range(struct op_range_op *op, enum op_range_verb verb, uint64_t start, uint64_t size,
                  const struct op_jit_sink *sink);
/*
 * Sets the label's file and line if its name holds them, as Node's ("JS:*f /app.js:3:9") and
 * CPython's ("py::f:/app.py") do. The file is then kept in `storage`.
 */
void op_jit_locate(struct op_range_label *label, struct op_buffer *storage);

#endif
