/* Finds the JavaScript frames of a running Node.js. */
#ifndef LIBRUNTIME_JS_INSPECTOR_H
#define LIBRUNTIME_JS_INSPECTOR_H

#include "libruntime/inspect/inspector.h"

extern const struct op_inspector op_js_inspector;

#endif
