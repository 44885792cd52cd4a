/*
 * A digest is what a visitor of sums would get from some segments, as bytes: one dictionary, and
 * for each segment its cells. A cell has the counters and sums of one step of time. Workers hand
 * digests to the main thread, and summaries keep them on disk.
 */
#ifndef LIBSESSION_READ_DIGEST_WRITER_H
#define LIBSESSION_READ_DIGEST_WRITER_H

#include "libsession/read/sink.h"

struct op_digest_writer;

/*
 * The digest will serve a visitor like `form`, which must have a step and outlive the writer, with
 * a profile of that detail. Of its callbacks only `admits` is called. Returns NULL for lack of
 * memory.
 */
struct op_digest_writer *op_digest_writer_create(const struct op_profile_visitor *form,
                                                 enum op_profile_detail detail);
void op_digest_writer_destroy(struct op_digest_writer *writer);

/* Returns the sink to read segments into. It has a profile of its own. */
const struct op_sink *op_digest_writer_sink(const struct op_digest_writer *writer);
/*
 * Appends the cells of what the sink has got since the last call. Returns false if that included a
 * warning. A lack of memory shows in the buffer, here and below.
 */
bool op_digest_writer_cells(struct op_digest_writer *writer, struct op_buffer *cells);
void op_digest_writer_dictionary(const struct op_digest_writer *writer,
                                 struct op_buffer *dictionary);

#endif
