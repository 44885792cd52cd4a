/*
 * Steps out of the code that the JIT of PHP or Ruby has made. That code has neither unwind data nor
 * frame pointers, but it always runs directly under the interpreter's loop.
 */
#ifndef DAEMON_SAMPLE_INTERPRETER_JIT_H
#define DAEMON_SAMPLE_INTERPRETER_JIT_H

#include "daemon/sample/sample.h"
#include "libimage/unwind/walk.h"
#include "libruntime/inspect/inspector.h"

/* `code` is the anonymous mapping that the walk is in. After false, the walk is where it was. */
bool op_step_out_of_interpreter_jit(const struct op_attachment *attachment,
                                    const struct op_space *space, const struct op_mapping *code,
                                    struct op_unwind_walk *walk);

#endif
