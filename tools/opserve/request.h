/* What an endpoint is asked, and what it answers. Endpoints know neither HTTP nor processes. */
#ifndef TOOLS_OPSERVE_REQUEST_H
#define TOOLS_OPSERVE_REQUEST_H

#include <stdio.h>

#include "libquery/notices.h"
#include "tools/opserve/settings.h"

enum {
    PARAMETER_LIMIT = 256
};

struct parameter {
    char *name;
    char *value; /* NULL if there was no "=" */
};

/* The strings are the request's own. The token is not among the parameters. */
struct request {
    const struct settings *settings;
    OP_ARRAY(struct parameter) parameters;
    uint64_t time;         /* of its arrival, in nanoseconds since 1970 */
    uint64_t previous_due; /* when the connection's last scrape was due, or 0 */
};

struct reply {
    FILE *body;
    const char *type; /* the media type */
    struct op_notices notices;
    struct op_error error;
    uint64_t due; /* when the request can be answered, in nanoseconds since 1970 */
};

/* Adds a parameter as it was decoded from the URL, or refuses it. `value` may be NULL. */
int request_add(struct request *request, const char *name, size_t name_size, const char *value,
                size_t value_size, struct op_error *error);
/* Returns the last value of a parameter, "" if that has none, or NULL if it was not given. */
const char *request_get(const struct request *request, const char *name);
void request_free(struct request *request);

#endif
