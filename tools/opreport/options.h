/* opreport's command line. */
#ifndef TOOLS_OPREPORT_OPTIONS_H
#define TOOLS_OPREPORT_OPTIONS_H

#include "libexport/report.h"

struct options {
    struct op_report report;
    char *output_path; /* NULL for stdout; the caller frees it */
    bool live, verbose;
};

/* Fills zeroed options, and dies on a bad command line. */
void options_parse(struct options *parsed, int argc, const char **argv);

#endif
