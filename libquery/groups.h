/* A query sums samples by group. This file has the keys that tell groups apart, and their values.
 */
#ifndef LIBQUERY_GROUPS_H
#define LIBQUERY_GROUPS_H

#include "libquery/store.h"

enum op_group_key {
    OP_BY_APP = 1 << 0,
    OP_BY_COMM = 1 << 1,
    OP_BY_TGID = 1 << 2,
    OP_BY_TID = 1 << 3,
    OP_BY_CPU = 1 << 4,
    OP_BY_CGROUP = 1 << 5,
    OP_BY_HOST = 1 << 6,
    OP_BY_LABEL = 1 << 7,
    OP_BY_THREAD = 1 << 8, /* the profile's thread, which implies all of the above but the CPU */
    OP_BY_TIME = 1 << 9,
    /* These two shape a count's stack. Without either, it is any one of its group's stacks. */
    OP_BY_LEAF = 1 << 10, /* rows.h sums the leaves by image, symbol or address */
    OP_BY_STACK = 1 << 11,
    OP_BY_CONTAINER = 1 << 12,
    OP_BY_STATE = 1 << 13,
    /* These two are of the leaf, and need one of the two keys that shape a stack. */
    OP_BY_IMAGE = 1 << 14,
    OP_BY_SYMBOL = 1 << 15,
};

enum {
    OP_LABEL_KEY_LIMIT = 4,
    OP_KEY_LIMIT = 11 + OP_LABEL_KEY_LIMIT,
    OP_KEY_TEXT = 16,
};

/* A group holds each key's value, or "" or 0 if it was not asked for. Equal groups are one object.
 * They are compared as bytes, so the members leave no padding. */
struct op_group {
    const char *app, *comm, *cgroup, *container, *host, *state, *image, *symbol;
    const char *labels[OP_LABEL_KEY_LIMIT]; /* NULL if not asked for */
    uint64_t time;                          /* where its slice begins, in nanoseconds since 1970 */
    uint32_t tgid, tid, cpu, thread;
};

struct op_key {
    enum op_group_key kind;
    unsigned label; /* its place in a group's labels */
    char *name;     /* as the user spells it: "comm", "label:zone" */
};

/* The keys that a user has asked for, in that order. All zeroes is an empty list. */
struct op_keys {
    struct op_key items[OP_KEY_LIMIT];
    size_t count;
    unsigned kinds;                         /* of all items */
    const char *labels[OP_LABEL_KEY_LIMIT]; /* the labels' own keys, and then NULL */
};

/* Adds the comma list that --by takes. A key that is there already is ignored. */
int op_keys_add(struct op_keys *keys, const char *list, struct op_error *error);
/* Removes the keys of these kinds, of which OP_BY_LABEL must not be one. */
void op_keys_remove(struct op_keys *keys, unsigned kinds);
void op_keys_free(struct op_keys *keys);

/* Returns a group's value, which may lie in `number`, or NULL if it has none. */
const char *op_key_value(const struct op_key *key, const struct op_group *group,
                         char number[OP_KEY_TEXT]);
/* Does the same for showing: no value is "(none)", and a path is its base name unless `whole`. */
const char *op_key_shown(const struct op_key *key, const struct op_group *group, bool whole,
                         char number[OP_KEY_TEXT]);

static inline bool op_key_is_number(const struct op_key *key)
{
    return key->kind & (OP_BY_TGID | OP_BY_TID | OP_BY_CPU);
}

/* Orders two groups of one selection by their values. */
int op_group_compare(const struct op_group *a, const struct op_group *b);
/* Returns the group with the image and the symbol of a stack's leaf, as far as `kinds` asks for
 * them, or NULL for lack of memory. */
const struct op_group *op_group_with_leaf(struct op_query *query, const struct op_group *group,
                                          unsigned kinds, uint32_t stack);

#endif
