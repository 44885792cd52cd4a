/* Reads segments into a sink, frame by frame. This is the plain way, which every other must equal.
 */
#ifndef LIBSESSION_READ_DECODER_H
#define LIBSESSION_READ_DECODER_H

#include "libsession/read/contents.h"
#include "libsession/read/samples.h"
#include "libsession/read/segment_ranges.h"
#include "libsession/read/sink.h"

/* All zeroes is ready for use. It serves one segment after another, and must not move. */
struct op_decoder {
    struct op_segment_ranges ranges; /* its footprint is that of the last segment */
    /* Private. */
    const struct op_outline *outline;
    const struct op_sink *sink;
    struct op_error *error;
    struct op_definitions definitions;
    struct op_resolver resolver;
    struct op_sample_reader samples;
    struct op_frame_file scratch;
    struct op_contents contents[2];
    const struct op_outlined_segment *loading; /* into contents[turn] */
    bool turn;
};

/*
 * Damage and a failure to open the segment are only warnings to the visitor. `next` is NULL, or the
 * segment of the next call, which a thread then loads meanwhile. Returns 0, the visitor's result or
 * a negative errno.
 */
int op_decode_segment(struct op_decoder *decoder, const struct op_outline *outline,
                      const struct op_outlined_segment *segment,
                      const struct op_outlined_segment *next, const struct op_sink *sink,
                      struct op_error *error);
void op_decoder_free(struct op_decoder *decoder);

#endif
