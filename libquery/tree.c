#include "libquery/tree.h"

#include "libutil/prefetch.h"

/* Remembers a stack's node under the root frame that last had it, which spares most walks. */
struct op_stack_node {
    uint32_t root, node;
};

/* Siblings with the same identity are one node. */
static uint64_t identity(const struct op_tree *tree, const struct op_tree_node *node)
{
    return tree->by_function && !node->is_root ? node->function : (uintptr_t)node->name;
}

/* These return a node, or 0 for lack of memory. Most nodes have one child, which needs no table. */
static uint32_t find_child(struct op_tree *tree, struct op_tree_node child)
{
    uint32_t parent = child.parent;
    uint64_t key = identity(tree, &child);
    uint32_t first = tree->nodes.items[parent].first_child;
    if (first && identity(tree, &tree->nodes.items[first]) == key)
        return first;
    uint32_t id = first ? (uint32_t)op_table_get(&tree->children, parent, key) : 0;
    if (id)
        return id;
    id = (uint32_t)tree->nodes.count;
    if (OP_ARRAY_APPEND(&tree->nodes, child) ||
        (first && op_table_put(&tree->children, parent, key, id)))
        return 0;
    if (first) {
        tree->nodes.items[id].next_sibling = tree->nodes.items[first].next_sibling;
        tree->nodes.items[first].next_sibling = id;
    } else {
        tree->nodes.items[parent].first_child = id;
    }
    return id;
}

static uint32_t find_root(struct op_tree *tree, uint32_t parent, const struct op_key *key,
                          const struct op_group *group)
{
    char number[OP_KEY_TEXT];
    const char *name = op_query_string(tree->query, op_key_shown(key, group, false, number));
    const char *path = key->kind == OP_BY_APP ? group->app : group->image;
    if (!name || OP_ARRAY_APPEND(&tree->root_details,
                                 key->kind & (OP_BY_APP | OP_BY_IMAGE) ? path : key->name))
        return 0;
    return find_child(tree, (struct op_tree_node){.name = name,
                                                  .function = tree->root_details.count - 1,
                                                  .is_root = true,
                                                  .parent = parent});
}

static uint32_t find_roots(struct op_tree *tree, const struct op_group *group, uint32_t stack)
{
    static const struct op_keys by_app = {.items = {{.kind = OP_BY_APP}}, .count = 1};
    const struct op_keys *keys = tree->by && tree->by->count ? tree->by : &by_app;
    group = op_group_with_leaf(tree->query, group, keys->kinds, stack);
    uint32_t node = (uint32_t)op_table_get(&tree->roots, (uintptr_t)group, 0);
    if (node || !group || (!tree->nodes.count && !OP_ARRAY_PUSH(&tree->nodes)))
        return node;
    for (size_t i = 0; i < keys->count; i++)
        if (!(node = find_root(tree, node, &keys->items[i], group)))
            return 0;
    return op_table_put(&tree->roots, (uintptr_t)group, 0, node) ? 0 : node;
}

uint32_t op_tree_node(struct op_tree *tree, const struct op_group *group, uint32_t stack)
{
    const struct op_query *query = tree->query;
    uint32_t root = find_roots(tree, group, stack);
    if (!root)
        return 0;
    while (tree->stack_nodes.count <= stack)
        if (!OP_ARRAY_PUSH(&tree->stack_nodes))
            return 0;
    struct op_stack_node *known = tree->stack_nodes.items;
    for (; stack && known[stack].root != root; stack = query->profile->stacks.items[stack].caller)
        if (OP_ARRAY_APPEND(&tree->path, stack))
            return 0;
    uint32_t node = stack ? known[stack].node : root;
    while (node && tree->path.count) {
        stack = tree->path.items[--tree->path.count];
        uint32_t function = op_query_leaf(query, stack);
        node = find_child(tree, (struct op_tree_node){.name = query->functions.items[function].name,
                                                      .function = function,
                                                      .parent = node});
        known[stack] = (struct op_stack_node){root, node};
    }
    return node;
}

static int add_selection(struct op_tree *tree, const struct op_selection *selection,
                         const char *event_name, bool old)
{
    size_t event = 0;
    while (event < selection->events.count &&
           (!selection->events.items[event].samples ||
            strcmp(selection->events.items[event].info.name, event_name) != 0))
        event++;
    if (event < selection->events.count)
        *(old ? &tree->old_event : &tree->event) = &selection->events.items[event];
    for (size_t i = 0; i < selection->counts.count; i++) {
        const struct op_count *count = &selection->counts.items[i];
        if (selection->columns.items[count->column].event != event)
            continue;
        uint32_t id = op_tree_node(tree, count->group, count->stack);
        if (!id)
            return -ENOMEM;
        struct op_tree_node *node = &tree->nodes.items[id];
        *(old ? &node->old_weight : &node->weight) += count->weight;
    }
    return 0;
}

static int compare_names(const void *left, const void *right, void *context)
{
    const struct op_tree_node *nodes = context;
    return strcmp(nodes[*(const uint32_t *)left].name, nodes[*(const uint32_t *)right].name);
}

static int sort_children(struct op_tree *tree, struct op_tree_node *parent)
{
    struct op_tree_node *nodes = tree->nodes.items;
    if (!parent->first_child || !nodes[parent->first_child].next_sibling)
        return 0;
    for (uint32_t id = parent->first_child; id; id = nodes[id].next_sibling) {
        op_prefetch(nodes[id].name);
        if (OP_ARRAY_APPEND(&tree->path, id))
            return -ENOMEM;
    }
    qsort_r(tree->path.items, tree->path.count, sizeof(uint32_t), compare_names, nodes);
    for (parent->first_child = 0; tree->path.count;) {
        uint32_t id = tree->path.items[--tree->path.count];
        nodes[id].next_sibling = parent->first_child;
        parent->first_child = id;
    }
    return 0;
}

int op_tree_build(struct op_tree *tree, struct op_query *query,
                  const struct op_selection *selection, const struct op_selection *old)
{
    tree->query = query;
    const char *event = op_column_event(selection, 0)->info.name;
    int status = add_selection(tree, selection, event, false);
    if (!status && old)
        status = add_selection(tree, old, event, true);
    for (size_t i = 0; i < tree->nodes.count && !status; i++)
        status = sort_children(tree, &tree->nodes.items[i]);
    return status;
}

void op_tree_free(struct op_tree *tree)
{
    OP_ARRAY_FREE(&tree->nodes);
    OP_ARRAY_FREE(&tree->root_details);
    OP_ARRAY_FREE(&tree->stack_nodes);
    OP_ARRAY_FREE(&tree->path);
    op_table_free(&tree->roots);
    op_table_free(&tree->children);
}
