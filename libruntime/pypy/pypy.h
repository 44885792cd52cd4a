/* PyPy. It writes no perf map, but it can log the address of each loop and bridge it compiles. */
#ifndef LIBRUNTIME_PYPY_PYPY_H
#define LIBRUNTIME_PYPY_PYPY_H

#include "libruntime/common/parser.h"
#include "libruntime/common/runtime.h"

extern const struct op_runtime op_pypy_runtime;

/* Returns NULL when memory runs out. */
struct op_jit_parser *op_pypy_log_parser_create(void);

#endif
