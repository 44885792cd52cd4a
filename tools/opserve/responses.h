/* Sends HTTP responses, each with the headers that keep a browser from running or sharing it. */
#ifndef TOOLS_OPSERVE_RESPONSES_H
#define TOOLS_OPSERVE_RESPONSES_H

#include <microhttpd.h>

#include "tools/opserve/jobs.h"

/* These return what libmicrohttpd expects of its handler. */

/* `for_pprof` chooses the form of error that `go tool pprof` prints, in place of JSON. */
enum MHD_Result respond_with_error(struct MHD_Connection *connection, unsigned status,
                                   const char *text, bool for_pprof);
/* Sends a job's output or its error. It takes over the output, and sets its size in bytes. */
enum MHD_Result respond_with_job(struct MHD_Connection *connection, struct job *job, bool for_pprof,
                                 uint64_t *size);
enum MHD_Result respond_with_explorer(struct MHD_Connection *connection);
/* Refuses a browser that has sent no token, with a page that finds it or asks for it. */
enum MHD_Result respond_with_sign_in(struct MHD_Connection *connection);

#endif
