/* What the outputs of opreport and opannotate have in common. */
#ifndef CLI_REPORT_LAYOUT_H
#define CLI_REPORT_LAYOUT_H

#include <jansson.h>
#include <stdio.h>

#include "libquery/query.h"

enum {
    OP_NUMBER_TEXT = 32
};

/* As OProfile writes it, seven wide. Returns `text` or a constant. */
const char *op_percent_text(double percent, char text[OP_NUMBER_TEXT]);
/* OProfile's lines on the CPU, the events and the columns, each behind `prefix`. */
void op_print_preamble(FILE *output, const char *prefix, const struct op_query *query,
                       const struct op_selection *selection);

/* Opens a JSON object and writes its "samples", "lost" and "events". The last array stays open. */
void op_print_json_start(FILE *output, const struct op_selection *selection);
/* Writes an array's item on a line of its own, and releases it. */
void op_print_json_item(FILE *output, size_t place, json_t *item);

#endif
