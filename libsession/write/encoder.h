/*
 * Turns counted samples into the frames of one segment (doc/session-format.md). It touches no file:
 * pass its output to op_segment_append(). Ids start at 1 and belong to this encoder. An id of 0
 * means that memory ran out; after that only op_encoder_destroy() is of use.
 */
#ifndef LIBSESSION_WRITE_ENCODER_H
#define LIBSESSION_WRITE_ENCODER_H

#include "libsession/write/names.h"
#include "libsession/write/slice.h"
#include "libsession/write/stack_table.h"
#include "libutil/range_op.h"

struct op_encoder;

/* These append an event, and a run with its events, as a run frame has them. */
void op_encode_event(struct op_buffer *out, const struct op_event_info *event);
void op_encode_run(struct op_buffer *out, const struct op_run_info *run);

/* `wall_offset` turns this segment's times into nanoseconds since 1970. Nothing is borrowed. */
struct op_encoder *op_encoder_create(const struct op_run_info *run, int64_t wall_offset);
void op_encoder_destroy(struct op_encoder *encoder);
/* Changes that offset for the current slice and later ones. */
void op_encoder_set_wall_offset(struct op_encoder *encoder, int64_t wall_offset);

/*
 * Each call of these four defines a new entry, so the caller remembers the id. A thread that is
 * renamed, or moved to another cgroup, is defined again.
 */
uint32_t op_encoder_process(struct op_encoder *encoder, const struct op_process_def *process);
uint32_t op_encoder_thread(struct op_encoder *encoder, uint32_t process, uint32_t tid,
                           const char *command, const char *cgroup);
/* For OP_IMAGE_ANON the path is a word such as "anon" or "[heap]". */
uint32_t op_encoder_image(struct op_encoder *encoder, enum op_image_type type, const char *path);
/* `offset` is the image's offset at `start`. */
uint32_t op_encoder_mapping(struct op_encoder *encoder, uint32_t image, uint64_t start,
                            uint64_t end, uint64_t offset);
/* Records the time of a process's exec or exit. */
void op_encoder_process_end(struct op_encoder *encoder, uint32_t process, uint64_t time);
/* Records that a process had a mapping, hit or not, for readers that want its memory map. */
void op_encoder_process_mapping(struct op_encoder *encoder, uint32_t process, uint32_t mapping);

/*
 * Interns one frame on top of the stack `caller` (0 for the root). `address` is a run-time one, and
 * for a caller lies inside the call instruction. `*is_new` is set if the address is new in this
 * mapping, and so needs a name. `mapping` may have values of enum op_frame_mark OR-ed into it.
 */
uint32_t op_encoder_stack(struct op_encoder *encoder, uint32_t caller, uint32_t mapping,
                          uint64_t address, bool *is_new);
/* For finding known stacks more quickly than frame by frame. It lasts as long as the encoder. */
const struct op_stack_table *op_encoder_stacks(const struct op_encoder *encoder);

/* Returns 0 or -ENOMEM. */
int op_encoder_sample(struct op_encoder *encoder, const struct op_encoder_sample *sample);
/* Does the same for `count` single samples without times, which differ from `like` in these two. */
int op_encoder_samples(struct op_encoder *encoder, const struct op_encoder_sample *like,
                       const uint32_t *stacks, const uint64_t *weights, size_t count);
/* Adds to a counter of the current slice: one for all events, or one of a single event. */
void op_encoder_add_counter(struct op_encoder *encoder, enum op_counter counter, uint64_t amount);
void op_encoder_add_event_counter(struct op_encoder *encoder, uint32_t event,
                                  enum op_counter counter, uint64_t amount);
/* A buffer for the functions of names.h, which is stored when the current slice ends. */
struct op_buffer *op_encoder_names(struct op_encoder *encoder);

/*
 * Records an add or a remove; a move is one of each. `process` matters for OP_SCOPE_PROCESS.
 * `serial` orders operations of one time. [origin, origin + size) is the whole of the code, of
 * which an add that repeats an older one may cover only what is left.
 */
void op_encoder_range(struct op_encoder *encoder, const struct op_range_op *op,
                      struct op_process_key process, uint64_t serial, uint64_t origin,
                      uint64_t size);

/* Has the current slice stored even if it is empty, which tells readers that its time was idle. */
void op_encoder_keep_slice(struct op_encoder *encoder);
/* Appends the slice [start, end) without any samples, and leaves the current slice as it is. */
void op_encoder_idle_slice(const struct op_encoder *encoder, uint64_t start, uint64_t end,
                           struct op_buffer *frames);
/*
 * Appends everything since the last call, as the slice [start, end). Slices may have any length,
 * and may overlap or come out of order. Returns 0 or -ENOMEM.
 */
int op_encoder_end_slice(struct op_encoder *encoder, uint64_t start, uint64_t end,
                         struct op_buffer *frames);
/* Roughly the bytes in the encoder's tables, and those waiting for the end of the slice. */
size_t op_encoder_table_bytes(const struct op_encoder *encoder);
size_t op_encoder_pending_bytes(const struct op_encoder *encoder);

#endif
