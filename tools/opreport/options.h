/* opreport's command line. */
#ifndef TOOLS_OPREPORT_OPTIONS_H
#define TOOLS_OPREPORT_OPTIONS_H

#include "cli/report/request.h"

struct options {
    struct op_request request;
    char *output_path; /* NULL for stdout; the caller frees it */
    bool live, verbose;
};

/* Fills zeroed options, and dies on a bad command line. */
void options_parse(struct options *parsed, int argc, const char **argv);

#endif
