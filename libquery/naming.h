/* Private to the query layer: which function each frame belongs to, and what it is called. */
#ifndef LIBQUERY_NAMING_H
#define LIBQUERY_NAMING_H

#include "libquery/query.h"

struct op_naming *op_naming_create(void);
void op_naming_destroy(struct op_naming *naming);

/* Gives a function to every frame that the profile has gained. Returns 0 or -ENOMEM. */
int op_naming_catch_up(struct op_query *query);
/* The query's one copy of a string, or NULL for lack of memory. */
const char *op_naming_string(struct op_query *query, const char *text);
/* The same for an application, which under OP_SAME_NAME is the first met with its base name. */
const char *op_naming_app(struct op_query *query, const char *path);

#endif
