/*
 * The endpoints of doc/opserve.md. Each runs in a process of its own (jobs.h), writes its answer
 * to the reply's body, and returns 0, or a negative errno with the reply's error.
 */
#ifndef TOOLS_OPSERVE_ENDPOINTS_H
#define TOOLS_OPSERVE_ENDPOINTS_H

#include "tools/opserve/request.h"

#define JSON_TYPE "application/json"
#define TEXT_TYPE "text/plain; charset=utf-8"
#define HTML_TYPE "text/html; charset=utf-8"
#define BINARY_TYPE "application/octet-stream"

int answer_report(const struct request *request, struct reply *reply);
int answer_page(const struct request *request, struct reply *reply);
int answer_lines(const struct request *request, struct reply *reply);
int answer_sessions(const struct request *request, struct reply *reply);
int answer_metrics(const struct request *request, struct reply *reply);
int answer_scrape(const struct request *request, struct reply *reply);
/* Refuses at once what answer_scrape() would refuse later, and sets the reply's `due`. */
int check_scrape(const struct request *request, struct reply *reply);

#endif
