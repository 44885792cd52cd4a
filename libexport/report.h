/* What main hands to a view: the user's flags, and the samples that they select. */
#ifndef LIBEXPORT_REPORT_H
#define LIBEXPORT_REPORT_H

#include <stdio.h>

#include "cli/report/layout.h"
#include "libquery/rows.h"
#include "tools/opreport/views.h"

struct report {
    const struct view *view;
    const char **argv;
    /* Flags; popt wants ints. */
    int symbols, details, callgraph, debug_info, inclusive;
    int long_names, no_header, show_address, accumulated, global_percent, verbose;
    double threshold; /* percent */
    uint64_t slice;   /* nanoseconds; 0 for the slices as they are stored */
    char *output_path;
    bool implied_split; /* by a list such as cpu:0,1, and not by --split */
    struct op_query_options query_options;
    struct op_rows_options rows_options;
    struct op_spec spec, old_spec;
    bool differential;

    /* Not set for a view with VIEW_READS_ITSELF. */
    struct op_query *query;
    struct op_selection selection;
    struct op_selection old; /* if differential */
    FILE *output;
};

/* Dies on a bad command line. */
void report_parse(struct report *report, int argc, const char **argv);
/* Tells stderr what the reader of this report should know. */
void report_notices(const struct report *report);

/* Builds rows as the flags ask, or dies. */
void report_rows(const struct report *report, enum op_row_level level, struct op_rows *rows);
/* Whether the row reaches --threshold in some column, and passes -i and -e where they pick rows. */
bool report_shows(const struct report *report, const struct op_rows *rows,
                  const struct op_row *row);
/* The older selection's weight in the counterpart of a column. */
uint64_t report_old_total(const struct report *report, size_t column);

static inline const struct op_selected_event *report_event(const struct report *report,
                                                           size_t column)
{
    return &report->selection.events.items[report->selection.columns.items[column].event];
}

#endif
