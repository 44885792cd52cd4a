/* The explorer is the page of --format=html without a profile in it. These are for its server. */
#ifndef LIBEXPORT_HTML_H
#define LIBEXPORT_HTML_H

#include "libexport/report.h"

/*
 * Writes the page, whose scripts and styles are all in plain <script> and <style> tags. It sets no
 * content security policy, and needs connect-src 'self' and img-src data: in the server's.
 * Returns 0; a failed write shows in ferror().
 */
int op_write_explorer(FILE *output);

/* This is the compressed call tree that the explorer fetches for a selection or a difference. */
extern const struct op_view op_page_view;

#endif
