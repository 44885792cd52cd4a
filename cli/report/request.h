/*
 * Turns flags and specifications into a checked report, for opreport and for opserve. Nothing here
 * exits or prints: a bad request gives -EINVAL, and an error that names the cause and the remedy.
 *
 * Start with a zeroed request, set its flags, and finish it. Its report is then ready for
 * op_report_select() and op_export(). Free it with op_report_free(), whatever happened.
 */
#ifndef CLI_REPORT_REQUEST_H
#define CLI_REPORT_REQUEST_H

#include "cli/report/flags.h"
#include "libexport/export.h"

struct op_request {
    struct op_report report;

    /* Private. */
    unsigned merged;
    bool demangling_given;
};

/* These groups hold every flag that selects or shapes a report. */
extern const struct poptOption op_request_flags[];

/* Sets a flag by its `val` in that table. The value is NULL for a flag that takes none. */
int op_request_set(struct op_request *request, int flag, const char *value, struct op_error *error);
/*
 * Sets a flag by its long name, for a client that may not choose what is read: flags that name a
 * folder are refused. To refuse such specifications too, set `report.spec.refuses_paths`. A flag
 * that takes no value is on with NULL, "", "true" or "1", and stays off with "false" or "0".
 */
int op_request_set_parameter(struct op_request *request, const char *name, const char *value,
                             struct op_error *error);
/* Chooses a view that --format does not offer. */
int op_request_set_view(struct op_request *request, const struct op_view *view,
                        struct op_error *error);
/* Adds the words that are not flags, checks the whole, and derives the options of the query. */
int op_request_finish(struct op_request *request, const char *const *words, size_t count,
                      struct op_error *error);

#endif
