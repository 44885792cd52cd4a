/*
 * The records of a names frame. Names are found later than counts and often on another thread, so
 * they need no encoder: collect them in a buffer, then wrap it with op_names_frame(). They apply to
 * the whole of the segment that they are stored in. Offsets are the image's, as in a mapping.
 */
#ifndef LIBSESSION_WRITE_NAMES_H
#define LIBSESSION_WRITE_NAMES_H

#include "libsession/format/model.h"
#include "libutil/buffer.h"

void op_names_image(struct op_buffer *names, uint32_t image, const struct op_image_facts *facts);
void op_names_symbol(struct op_buffer *names, uint32_t image, const struct op_symbol_def *symbol);
/* Names the function that has this number in op_function_address(). `file` may be NULL. */
void op_names_function(struct op_buffer *names, uint32_t image, uint64_t function, const char *name,
                       const char *file, uint32_t first_line);
/* Says that `image` is the same file as an earlier one, whose facts and symbols serve both. */
void op_names_same_file(struct op_buffer *names, uint32_t image, uint32_t earlier);
/* Names the container, pod or systemd unit of the threads that have exactly this cgroup. */
void op_names_container(struct op_buffer *names, const char *cgroup, const char *container);
/* Stores one line for reports to show. `pid` is the process that it concerns, or 0 for all. */
void op_names_notice(struct op_buffer *names, uint32_t pid, const char *text);
/* Says which run of a recorder wrote the segment, by the time at which that began. */
void op_names_recorder(struct op_buffer *names, uint64_t start);
/* Moves the names into `frames`. Returns 0 or -ENOMEM. */
int op_names_frame(struct op_buffer *names, struct op_buffer *frames);

#endif
