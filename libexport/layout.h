/* These functions write what the outputs of opreport and opannotate have in common. */
#ifndef LIBEXPORT_LAYOUT_H
#define LIBEXPORT_LAYOUT_H

#include <jansson.h>
#include <stdio.h>

#include "libquery/query.h"

enum {
    OP_NUMBER_TEXT = 32
};

/* Formats a percentage as OProfile does, seven wide. Returns `text` or a constant. */
const char *op_percent_text(double percent, char text[OP_NUMBER_TEXT]);
/* Writes OProfile's lines on the CPU, the events and the columns, each behind `prefix`. */
void op_print_preamble(FILE *output, const char *prefix, const struct op_query *query,
                       const struct op_selection *selection);

/* Writes other people's text with control characters and broken UTF-8 as \xNN. */
void op_print_text(FILE *output, const char *text);
/* Does the same, but `put` writes each piece of the escaped text. A piece holds whole characters.
 */
void op_print_text_with(FILE *output, const char *text,
                        int (*put)(const char *piece, FILE *output));

/* Returns a string that is valid UTF-8, null for NULL, or NULL for lack of memory. */
json_t *op_export_json_text(const char *text);
/* These two return 0 or -ENOMEM. A failed write shows in ferror(). */
/* Opens a JSON object and writes its totals, up to "events", whose array stays open. `old` is the
 * older side of a difference, or NULL. */
int op_print_json_start(FILE *output, const struct op_selection *selection,
                        const struct op_selection *old);
/* Writes an array's item on a line of its own, and releases it. NULL counts as lack of memory. */
int op_print_json_item(FILE *output, size_t place, json_t *item);

#endif
