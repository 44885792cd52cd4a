#include "libquery/tree.h"

#include "libquery/filter.h"

/* Remembers a stack's node under the application that last had it, which spares most walks. */
struct op_stack_node {
    uint32_t app, node;
};

/* Siblings with the same identity are one node. */
static uint64_t identity(const struct op_tree *tree, const struct op_tree_node *node)
{
    return tree->by_function && node->parent ? node->function : (uintptr_t)node->name;
}

/* These return a node, or 0 for lack of memory. Most nodes have one child, which needs no table. */
static uint32_t find_child(struct op_tree *tree, uint32_t parent, const char *name,
                           uint32_t function)
{
    struct op_tree_node child = {.name = name, .function = function, .parent = parent};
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

static uint32_t find_app(struct op_tree *tree, const char *path)
{
    uint32_t node = (uint32_t)op_table_get(&tree->apps, (uintptr_t)path, 0);
    if (node)
        return node;
    const char *name = op_query_string(tree->query, op_short_name(path));
    if (!name || OP_ARRAY_APPEND(&tree->app_paths, path) ||
        (!tree->nodes.count && !OP_ARRAY_PUSH(&tree->nodes)))
        return 0;
    node = find_child(tree, 0, name, (uint32_t)tree->app_paths.count - 1);
    return !node || op_table_put(&tree->apps, (uintptr_t)path, 0, node) ? 0 : node;
}

uint32_t op_tree_node(struct op_tree *tree, const char *app_path, uint32_t stack)
{
    const struct op_query *query = tree->query;
    uint32_t app = find_app(tree, app_path);
    while (tree->stack_nodes.count <= stack)
        if (!OP_ARRAY_PUSH(&tree->stack_nodes))
            return 0;
    struct op_stack_node *known = tree->stack_nodes.items;
    for (; stack && known[stack].app != app; stack = query->profile->stacks.items[stack].caller)
        if (OP_ARRAY_APPEND(&tree->path, stack))
            return 0;
    uint32_t node = stack ? known[stack].node : app;
    while (node && tree->path.count) {
        stack = tree->path.items[--tree->path.count];
        uint32_t function = op_query_leaf(query, stack);
        node = find_child(tree, node, query->functions.items[function].name, function);
        known[stack] = (struct op_stack_node){app, node};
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
        uint32_t id = op_tree_node(tree, count->group->app, count->stack);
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
    for (uint32_t id = parent->first_child; id; id = nodes[id].next_sibling)
        if (OP_ARRAY_APPEND(&tree->path, id))
            return -ENOMEM;
    if (tree->path.count > 1)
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
    OP_ARRAY_FREE(&tree->app_paths);
    OP_ARRAY_FREE(&tree->stack_nodes);
    OP_ARRAY_FREE(&tree->path);
    op_table_free(&tree->apps);
    op_table_free(&tree->children);
}
