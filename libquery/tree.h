/* Arranges stacks as the call tree of a flame graph, in which siblings of one name are one node. */
#ifndef LIBQUERY_TREE_H
#define LIBQUERY_TREE_H

#include "libquery/query.h"

/* Below node 0 come the root frames, a level for each key, and then the functions. As a link, 0
 * means none. */
struct op_tree_node {
    const char *name;       /* for a program or an image, its base name */
    uint32_t function : 31; /* the first met with this name here, or a place in `root_details` */
    uint32_t is_root : 1;
    uint32_t parent;                    /* always a lower number than the node's */
    uint32_t first_child, next_sibling; /* in the order of their names */
    uint64_t weight, old_weight;        /* its own, without its children's */
};

struct op_tree {
    struct op_query *query;
    bool by_function;         /* siblings of one name stay apart if they are different functions */
    const struct op_keys *by; /* the root frames; the program if this is NULL or empty */
    OP_ARRAY(const char *)
    root_details; /* a root frame's whole path, or else the name of its key */
    OP_ARRAY(struct op_tree_node) nodes;
    const struct op_selected_event *event, *old_event; /* NULL for a side that lacks it */

    /* Private. */
    OP_ARRAY(struct op_stack_node) stack_nodes;
    struct op_table roots;    /* (group) to its innermost root frame */
    struct op_table children; /* (parent, identity) to node, for all but first children */
    OP_ARRAY(uint32_t) path;
};

/*
 * Fills a tree that is zeroed but for its options, and is to be freed whatever the result, with one
 * event: that of the selection's first column. `old` may be NULL. Returns 0 or -ENOMEM.
 */
int op_tree_build(struct op_tree *tree, struct op_query *query,
                  const struct op_selection *selection, const struct op_selection *old);
/* Returns the node of a group's stack, which it adds if need be, or 0 for lack of memory. The
 * tree's `query` must be set. Only op_tree_build() sorts the siblings. */
uint32_t op_tree_node(struct op_tree *tree, const struct op_group *group, uint32_t stack);
void op_tree_free(struct op_tree *tree);

#endif
