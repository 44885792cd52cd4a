/*
 * A segment's frames in memory, checked and decompressed. That is a fifth of the work of reading,
 * and needs nothing of the profile, so a thread does it for the next segment meanwhile.
 */
#ifndef LIBSESSION_READ_CONTENTS_H
#define LIBSESSION_READ_CONTENTS_H

#include <pthread.h>

#include "libsession/format/frame.h"
#include "libsession/read/profile.h"

struct op_listed_frame {
    enum op_frame_result result;
    uint64_t offset;
    struct op_frame frame; /* if found; it may still need op_frame_unpack() */
};

struct op_contents_request {
    int folder;
    struct op_segment_name name;
    uint64_t size;                            /* to read */
    const struct op_profile_visitor *visitor; /* its time bounds choose the sample frames */
};

/* All zeroes is empty. It serves one segment after another, and must not move while it loads. */
struct op_contents {
    OP_ARRAY(struct op_listed_frame) frames; /* only those that the visitor needs */
    /* Private. */
    struct op_contents_request request;
    struct op_buffer file, plain;
    ZSTD_DCtx *zstd;
    bool has_thread;
    pthread_t thread;
    int status;
};

/* Without `ahead`, or if no thread can be had, the work is left to op_contents_wait(). */
void op_contents_load(struct op_contents *contents, struct op_contents_request request, bool ahead);
/* Returns 0 or a negative errno, which is -ENOENT if retention has just deleted the segment. */
int op_contents_wait(struct op_contents *contents);
void op_contents_free(struct op_contents *contents);

#endif
