/* This header is private. It lets pprof_scrape.c choose the samples that pprof.c writes. */
#ifndef LIBEXPORT_PPROF_H
#define LIBEXPORT_PPROF_H

#include "libexport/report.h"

/* In place of a frame, this is the function "[omitted]". In place of a thread, it has no labels. */
#define OP_PPROF_OMITTED UINT32_MAX

/* A plan's samples have only this many of the recording's labels. */
enum {
    OP_PPROF_USER_LABELS = 12
};

struct op_pprof_sample {
    uint32_t thread, column;
    const uint32_t *frames; /* the profile's, from the leaf outwards */
    size_t depth;
    struct op_amount amount;
};

struct op_pprof_plan {
    OP_ARRAY(struct op_pprof_sample) samples;
    /* A frame stands for all that have its functions, and a thread for all with its text labels. */
    bool coarse;
    char comment[256];
};

/* A function that was found to be inlined at an address is part of that address's location. */
static inline bool op_pprof_has_location(const struct op_profile *profile, uint32_t frame)
{
    return !profile->symbols.items[profile->frames.items[frame].symbol].inlined;
}

/*
 * Writes the plan's samples, or without a plan the report's counts, and sets the size before
 * compression. With a plan, `output` may be NULL to learn only that. Returns 0 or -ENOMEM.
 */
int op_pprof_write(const struct op_report *report, const struct op_pprof_plan *plan, FILE *output,
                   size_t *size);

#endif
