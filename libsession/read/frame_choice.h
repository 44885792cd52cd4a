/* Leaves out of a segment's stacks the frames that a visitor does not want to see. */
#ifndef LIBSESSION_READ_FRAME_CHOICE_H
#define LIBSESSION_READ_FRAME_CHOICE_H

#include "libsession/read/definitions.h"

/* Rewrites the stacks in place, and keeps their ids. Returns 0 or -ENOMEM. */
int op_choose_frames(struct op_definitions *definitions, const struct op_profile_visitor *visitor);

#endif
