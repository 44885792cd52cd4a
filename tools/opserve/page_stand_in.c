/* These give way to the definitions in libexport/html.c, once that has them. */
#include "libexport/html.h"

__attribute__((weak)) int op_write_explorer(FILE *output)
{
    fputs("<!DOCTYPE html><title>oprofiled</title><script></script>\n", output);
    return 0;
}

static int write_nothing(const struct op_report *report, FILE *output)
{
    (void)report, (void)output;
    return 0;
}

__attribute__((weak)) const struct op_view op_page_view = {"page", .write = write_nothing};
