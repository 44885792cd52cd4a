/* Changes to the program's code, made in its private copy and before that code first runs. */
#ifndef CLIENT_OPTRACE_REDIRECT_H
#define CLIENT_OPTRACE_REDIRECT_H

#include "client/optrace/module.h"

/* Sends the module's calls of selected imports through hooks. It need not be relocated yet. */
bool op_redirect_imports(struct op_trace_module *module);
/* Makes the module's direct calls of `function`, one of its own, go to `replacement`. */
bool op_redirect_function(const struct op_trace_module *module, uintptr_t function,
                          void (*replacement)(void));

#endif
