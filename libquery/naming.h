/* This private part of libquery decides which function each frame belongs to, and its name. */
#ifndef LIBQUERY_NAMING_H
#define LIBQUERY_NAMING_H

#include "libquery/store.h"

struct op_naming *op_naming_create(void);
void op_naming_destroy(struct op_naming *naming);

/* Gives a function to every frame that the profile has gained. Returns 0 or -ENOMEM. */
int op_naming_catch_up(struct op_query *query);
/* Returns the query's copy of a program's path, or NULL for lack of memory. Under OP_SAME_NAME,
 * that is the first path that was met with the same base name. */
const char *op_naming_app(struct op_query *query, const char *path);

#endif
