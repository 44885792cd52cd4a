/* A pprof profile for a central server, which refuses the whole of one that is past its limits. */
#ifndef LIBEXPORT_PPROF_SCRAPE_H
#define LIBEXPORT_PPROF_SCRAPE_H

#include "libexport/report.h"

/*
 * It is --format=pprof within Pyroscope's default limits. Totals stay exact, and a comment in the
 * profile says what detail was given up. Its selection may have no counts, but needs a column.
 */
extern const struct op_view op_scrape_view;

#endif
