/*
 * V8, as Node runs it. A function's name is "KIND:TIER FUNCTION SCRIPT:LINE:COLUMN", with no space
 * after the tier's mark: "JS:~f /app.js:3:9" is interpreted, and "JS:*f /app.js:3:9" is optimised.
 * A name that is read from a process's memory has no mark.
 */
#ifndef LIBRUNTIME_JS_JS_H
#define LIBRUNTIME_JS_JS_H

#include "libruntime/common/runtime.h"

extern const struct op_runtime op_js_runtime;

/* Returns how many characters of `name` mark its tier, if any, and sets where they begin. */
size_t op_js_tier_marks(const char *name, size_t *offset);

/* With any of its perf flags, V8 opens a log in the working directory. This tells its name. */
bool op_js_is_log_name(const char *file_name, uint32_t pid);
/* Whether the whole lines of `text`, the start of such a log, are only what V8 logs unasked. */
bool op_js_log_is_unused(const char *text);

#endif
