/* Jitdumps, the binary files jit-PID.dump, which doc/jit-authors.md describes. */
#ifndef LIBRUNTIME_JITDUMP_JITDUMP_H
#define LIBRUNTIME_JITDUMP_JITDUMP_H

#include "libruntime/common/parser.h"

/* Returns NULL when memory runs out. */
struct op_jit_parser *op_jitdump_parser_create(void);

#endif
