/* Turns a request's parameters into a report, by opreport's own parser. */
#ifndef TOOLS_OPSERVE_PARAMETERS_H
#define TOOLS_OPSERVE_PARAMETERS_H

#include "cli/report/request.h"
#include "tools/opserve/request.h"

/*
 * Prepares `query`, which is zeroed apart from a view or flags that the endpoint has chosen, for
 * op_report_select(). It reads the served sessions and no others, and its warnings go to the reply.
 * `own` lists the parameters that the endpoint reads itself, and ends with NULL.
 */
int parameters_parse(struct op_request *query, const struct request *request,
                     const char *const *own, struct reply *reply);

#endif
