/* Writes a report in one of the output formats. Nothing in libexport exits, or uses stderr. */
#ifndef LIBEXPORT_EXPORT_H
#define LIBEXPORT_EXPORT_H

#include "libexport/report.h"

/* The first is the default. The list ends with a NULL name, and OP_FORMATS has the same order. */
extern const struct op_view op_views[];
#define OP_FORMATS "text|json|csv|jsonl|folded|xml|pprof|html"

/*
 * Writes a selected report in its view, and flushes `output`, which may be any stream, such as one
 * from open_memstream(). Returns 0 or a negative errno; -EPIPE means that the reader has left.
 */
int op_export(const struct op_report *report, FILE *output, struct op_error *error);

#endif
