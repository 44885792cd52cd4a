/*
 * Turns counted samples into the frames of one segment (doc/session-format.md). It touches no file:
 * pass its output to op_segment_append(). Ids start at 1 and belong to this encoder. An id of 0
 * means that memory ran out; after that only op_encoder_destroy() is of use.
 */
#ifndef LIBSESSION_WRITE_ENCODER_H
#define LIBSESSION_WRITE_ENCODER_H

#include "libsession/format/model.h"
#include "libutil/buffer.h"
#include "libutil/range_op.h"

struct op_encoder;

/* `wall_offset` turns this segment's times into nanoseconds since 1970. Nothing is borrowed. */
struct op_encoder *op_encoder_create(const struct op_run_info *run, int64_t wall_offset);
void op_encoder_destroy(struct op_encoder *encoder);

/* These four define a new thing with every call, so the caller remembers the id. */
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
 * mapping, and so needs a name.
 */
uint32_t op_encoder_stack(struct op_encoder *encoder, uint32_t caller, uint32_t mapping,
                          uint64_t address, bool *is_new);
/* Only a hint, that op_encoder_stack() will soon be asked for this frame without a caller. */
void op_encoder_expect(const struct op_encoder *encoder, uint32_t mapping, uint64_t address);

struct op_encoder_sample {
    uint32_t thread, cpu, event, stack; /* `event` indexes the run's events */
    uint64_t weight;                    /* ignored if the event has a period */
    uint64_t time; /* 0 to only count it; otherwise the exact time, kept to resolve ranges by */
};

/* Returns 0 or -ENOMEM. */
int op_encoder_sample(struct op_encoder *encoder, const struct op_encoder_sample *sample);
void op_encoder_add_counter(struct op_encoder *encoder, enum op_counter counter, uint64_t amount);

/*
 * Records an add or a remove; a move is one of each. `process` matters for OP_SCOPE_PROCESS.
 * `serial` orders operations of one time. [origin, origin + size) is the whole of the code, of
 * which an add that repeats an older one may cover only what is left.
 */
void op_encoder_range(struct op_encoder *encoder, const struct op_range_op *op,
                      struct op_process_key process, uint64_t serial, uint64_t origin,
                      uint64_t size);

/* Appends everything since the last call, as the slice [start, end). Returns 0 or -ENOMEM. */
int op_encoder_end_slice(struct op_encoder *encoder, uint64_t start, uint64_t end,
                         struct op_buffer *frames);
/* Roughly the bytes in the encoder's tables, and those waiting for the end of the slice. */
size_t op_encoder_table_bytes(const struct op_encoder *encoder);
size_t op_encoder_pending_bytes(const struct op_encoder *encoder);

/*
 * Names are found later than counts and on another thread, so they need no encoder: collect them in
 * a buffer, then wrap it with op_names_frame(). Offsets are the image's, as in a mapping.
 */
void op_names_image(struct op_buffer *names, uint32_t image, const struct op_image_facts *facts);
void op_names_symbol(struct op_buffer *names, uint32_t image, const struct op_symbol_def *symbol);
/* Says that `image` is the same file as an earlier one, whose facts and symbols serve both. */
void op_names_twin(struct op_buffer *names, uint32_t image, uint32_t earlier);
/* Moves the names into `frames`. Returns 0 or -ENOMEM. */
int op_names_frame(struct op_buffer *names, struct op_buffer *frames);

#endif
