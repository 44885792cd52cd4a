/*
 * A report is what a user asked for, and the samples that answer it. Fill in the first part of a
 * zeroed report, as cli/report/request.h does from flags, call op_report_select(), and write it
 * with op_export() of export.h.
 */
#ifndef LIBEXPORT_REPORT_H
#define LIBEXPORT_REPORT_H

#include <stdio.h>

#include "libexport/layout.h"
#include "libquery/notices.h"
#include "libquery/rows.h"
#include "libquery/series.h"
#include "libquery/timeline.h"

enum op_view_trait {
    /* These say what a view can be combined with. Anything else is refused. */
    OP_VIEW_DETAILS = 1 << 0,
    OP_VIEW_CALLGRAPH = 1 << 1,
    OP_VIEW_DIFFERENCE = 1 << 2,
    OP_VIEW_SPLIT = 1 << 3,
    OP_VIEW_INCLUSIVE = 1 << 4,
    OP_VIEW_THRESHOLD = 1 << 5,
    OP_VIEW_SLICE = 1 << 6,
    OP_VIEW_BY = 1 << 16,
    OP_VIEW_OVER_TIME = 1 << 17, /* --timeline */
    OP_VIEW_ABSOLUTE = 1 << 18,
    /* These say what a view needs. */
    OP_VIEW_STACKS = 1 << 7,      /* symbols and whole stacks, with or without -l and -c */
    OP_VIEW_MAPPINGS = 1 << 8,    /* a profile with OP_KEEP_MAPPINGS, grouped by thread */
    OP_VIEW_PLAIN_NAMES = 1 << 9, /* no parameter lists, unless -D is given */
    OP_VIEW_ONE_EVENT = 1 << 10,  /* it shows the first event, and a notice says so */
    OP_VIEW_COLUMNS = 1 << 11,    /* a list such as cpu:0,1 splits it */
    OP_VIEW_TIMELINE = 1 << 12,
    OP_VIEW_ADDRESSES = 1 << 13, /* symbols, told apart by their addresses */
    OP_VIEW_INLINE = 1 << 14,    /* inlined functions as frames, with or without --inline */
};

struct op_report;

/* An output format. It has one of the two functions, and a failed write shows in ferror(). */
struct op_view {
    const char *name; /* for --format */
    unsigned traits;
    /* Writes what op_report_select() found. Returns 0 or -ENOMEM. */
    int (*write)(const struct op_report *report, FILE *output);
    /* Reads the selected samples again and writes as it goes, for a result too large to keep. */
    int (*stream)(const struct op_report *report, FILE *output, struct op_error *error);
    const char *not_for_terminals; /* the reason and the remedy, or NULL */
};

struct op_report {
    const struct op_view *view;
    const char **argv; /* XML has the command line as its title */
    /* These are opreport's flags. */
    bool symbols, details, callgraph, debug_info, inclusive, inline_frames;
    bool long_names, no_header, show_address, accumulated, global_percent;
    bool over_time; /* --timeline */
    bool absolute;  /* --absolute, or a table of --by or --timeline, which imply it */
    struct op_keys by;
    size_t terminal_width; /* 0 unless the output is a terminal */
    double threshold;      /* percent */
    bool implied_split;    /* by a list such as cpu:0,1, and not by --split */
    bool differential;
    struct op_query_options query_options;
    struct op_grouping grouping;
    struct op_rows_options rows_options;
    struct op_spec spec, old_spec;

    /* op_report_select() fills in the rest. */
    struct op_query *query;
    struct op_selection selection;
    struct op_selection old;     /* if differential */
    struct op_timeline timeline; /* with OP_VIEW_TIMELINE */
    struct op_series series;     /* with `over_time` */
};

/* Reads the sessions, and fills in the result. */
int op_report_select(struct op_report *report, struct op_error *error);
/* Frees the result, the keys and the specifications, whatever op_report_select() returned. */
void op_report_free(struct op_report *report);
/* Adds what the reader should know. */
void op_report_notices(const struct op_report *report, struct op_notices *notices);

/* The rest is for the views. */

/* Fills zeroed rows as the flags ask. They are to be freed whatever the result: 0 or -ENOMEM. */
int op_report_rows(const struct op_report *report, enum op_row_level level, struct op_rows *rows);
/* Tells whether a row reaches --threshold in some column, and passes -i and -e if they pick rows.
 */
bool op_report_shows(const struct op_report *report, const struct op_rows *rows,
                     const struct op_row *row);
/* Tells whether a point's group reaches --threshold, over the whole time. */
bool op_report_shows_point(const struct op_report *report, const struct op_point *point);
/* Returns the older selection's weight in the counterpart of a column. */
uint64_t op_report_old_total(const struct op_report *report, size_t column);

static inline enum op_row_level op_report_level(const struct op_report *report)
{
    return report->symbols ? OP_ROWS_FUNCTION : report->by.count ? OP_ROWS_GROUP : OP_ROWS_IMAGE;
}

static inline const struct op_selected_event *op_report_event(const struct op_report *report,
                                                              size_t column)
{
    return op_column_event(&report->selection, column);
}

#endif
