/* Makes one thinned segment of as many consecutive segments as go together. */
#ifndef LIBSESSION_THIN_BATCH_H
#define LIBSESSION_THIN_BATCH_H

#include <stdatomic.h>

#include "libsession/format/frame.h"
#include "libutil/error.h"

struct op_batch_request {
    int folder;
    /* The first `candidates` may be thinned. All later ones follow, as they may have late names. */
    const struct op_segment_name *names;
    size_t candidates, count;
    /* No segment is added that would take the result past this time, or once it has this size. */
    uint64_t span_limit, size_limit;
    const atomic_bool *stop;
};

struct op_batch_result {
    size_t taken;   /* the candidates that went together */
    bool published; /* false if those were all thinned already, so that nothing was done */
    int refusal;    /* why the next one can never be thinned, as in op_source_load(); or 0 */
};

/*
 * Whatever happens, the folder then holds the same samples. Returns 0, -ECANCELED if it was stopped
 * or a candidate was deleted meanwhile, or another negative errno.
 */
int op_batch_thin(const struct op_batch_request *request, struct op_batch_result *result,
                  struct op_error *error);

/*
 * Opens a segment like op_segment_open(), but gives -EPERM for what the folder's owner may only
 * have linked to. A recorder that is root would else copy other users' profiles for that owner.
 */
int op_batch_open(int folder, const struct op_segment_name *name);

#endif
