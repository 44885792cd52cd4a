/* Prints the summary of a table, as text or JSON. */
#ifndef TOOLS_OPTRACE_REPORT_H
#define TOOLS_OPTRACE_REPORT_H

#include <stdio.h>

#include "tools/optrace/summary.h"

void op_report_calls_text(FILE *output, const struct op_call_summary *summary);
void op_report_calls_json(FILE *output, const struct op_call_summary *summary);
/* Prints a notice for each limit that the run met. */
void op_report_losses(const struct op_trace_header *header);

/* Returns the symbol's demangled name, which the caller frees. */
char *op_call_display_name(const char *symbol);

struct op_duration_text {
    char text[32];
};

/* Formats a duration, as "41 ns" or "1.250 ms". */
struct op_duration_text op_duration_text(uint64_t nanoseconds);

#endif
