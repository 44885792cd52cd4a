/* Names HotSpot's frames in a copy of a stack, and steps out of them. */
#ifndef LIBRUNTIME_JAVA_STEPPER_H
#define LIBRUNTIME_JAVA_STEPPER_H

#include "libruntime/inspect/stepper.h"

bool op_hotspot_step(struct op_step *step, enum op_unwind_outcome *outcome);

#endif
