/* Names V8's frames in a sample, and steps out of them. */
#ifndef LIBRUNTIME_JS_STEPPER_H
#define LIBRUNTIME_JS_STEPPER_H

#include "libruntime/inspect/stepper.h"

bool op_v8_step(struct op_step *step, enum op_unwind_outcome *outcome);

#endif
