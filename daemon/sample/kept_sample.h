/* A copy of a walked sample that holds all that it points to, so that it can be counted again. */
#ifndef DAEMON_SAMPLE_KEPT_SAMPLE_H
#define DAEMON_SAMPLE_KEPT_SAMPLE_H

#include "daemon/sample/sample.h"

struct op_kept_sample {
    struct op_shared shared;
    struct op_walked_sample sample; /* it has the address space and name that its thread has now */
    struct op_sample_frame frames[];
};

/* Returns a reference, or NULL if memory runs out. */
struct op_kept_sample *op_keep_sample(const struct op_walked_sample *sample);

/* Returns the room for copies of the functions that a runtime has named in the sample. */
size_t op_function_copies_size(const struct op_walked_sample *sample);
/* Points such a frame to a copy of its function at `*room`, which is 8-aligned and is advanced. */
void op_copy_function(struct op_sample_frame *frame, char **room);

#endif
