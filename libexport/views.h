/* This header is private. A new format needs a file of its own, a line here and a row in export.c.
 */
#ifndef LIBEXPORT_VIEWS_H
#define LIBEXPORT_VIEWS_H

#include "libexport/report.h"

int op_write_images(const struct op_report *report, FILE *output);
int op_write_symbols(const struct op_report *report, FILE *output);
int op_write_callgraph(const struct op_report *report, FILE *output);
int op_write_steps(const struct op_report *report, FILE *output);
int op_write_json(const struct op_report *report, FILE *output);
int op_write_csv(const struct op_report *report, FILE *output);
int op_write_folded(const struct op_report *report, FILE *output);
int op_write_xml(const struct op_report *report, FILE *output);
int op_write_pprof(const struct op_report *report, FILE *output);
int op_write_html(const struct op_report *report, FILE *output);
int op_stream_jsonl(const struct op_report *report, FILE *output, struct op_error *error);

#endif
