/* The flat table as records, one for each row and column, which JSON and CSV both spell out. */
#ifndef LIBEXPORT_RECORDS_H
#define LIBEXPORT_RECORDS_H

#include <jansson.h>

#include "libexport/report.h"

struct record_place {
    const struct op_row *row;
    size_t column;
};

struct records {
    const struct report *report;
    struct op_rows rows;
    OP_ARRAY(struct record_place) shown;
};

void records_build(struct records *records, const struct report *report);
void records_free(struct records *records);
/* Returns a new object. Every record of a report has the same keys in the same order.
 * `text` makes the value of a string, and of NULL. */
json_t *records_get(const struct records *records, struct record_place place,
                    json_t *(*text)(const char *));

#endif
