#include "libquery/tree.h"

#include "libquery/filter.h"
#include "libquery/naming.h"
#include "libutil/table.h"

/* A stack's node under the application that last had it. */
struct memo {
    uint32_t app, node;
};

struct builder {
    struct op_tree *tree;
    struct op_query *query;
    struct memo *memos;       /* by stack */
    struct op_table apps;     /* (path) to node */
    struct op_table children; /* (parent, name) to node, for all but each parent's first child */
    OP_ARRAY(uint32_t) path;
};

/* These return a node, or 0 for lack of memory. Most nodes have one child, which needs no table. */
static uint32_t find_child(struct builder *builder, uint32_t parent, const char *name,
                           uint32_t function)
{
    struct op_tree *tree = builder->tree;
    uint32_t first = tree->nodes.items[parent].first_child;
    if (first && tree->nodes.items[first].name == name)
        return first;
    uint32_t id = first ? (uint32_t)op_table_get(&builder->children, parent, (uintptr_t)name) : 0;
    if (id)
        return id;
    id = (uint32_t)tree->nodes.count;
    struct op_tree_node *node = OP_ARRAY_PUSH(&tree->nodes);
    if (!node || (first && op_table_put(&builder->children, parent, (uintptr_t)name, id)))
        return 0;
    *node = (struct op_tree_node){.name = name, .function = function, .parent = parent};
    if (first) {
        node->next_sibling = tree->nodes.items[first].next_sibling;
        tree->nodes.items[first].next_sibling = id;
    } else {
        tree->nodes.items[parent].first_child = id;
    }
    return id;
}

static uint32_t find_app(struct builder *builder, const char *path)
{
    uint32_t node = (uint32_t)op_table_get(&builder->apps, (uintptr_t)path, 0);
    if (node)
        return node;
    const char *name = op_naming_string(builder->query, op_short_name(path));
    node = name ? find_child(builder, 0, name, OP_NO_FUNCTION) : 0;
    return !node || op_table_put(&builder->apps, (uintptr_t)path, 0, node) ? 0 : node;
}

static uint32_t find_stack(struct builder *builder, uint32_t app, uint32_t stack)
{
    const struct op_query *query = builder->query;
    for (; stack && builder->memos[stack].app != app;
         stack = query->profile->stacks.items[stack].caller) {
        uint32_t *step = OP_ARRAY_PUSH(&builder->path);
        if (!step)
            return 0;
        *step = stack;
    }
    uint32_t node = stack ? builder->memos[stack].node : app;
    while (node && builder->path.count) {
        stack = builder->path.items[--builder->path.count];
        uint32_t function = op_query_leaf(query, stack);
        node = find_child(builder, node, query->functions.items[function].name, function);
        builder->memos[stack] = (struct memo){app, node};
    }
    return node;
}

static int add_selection(struct builder *builder, const struct op_selection *selection,
                         const char *event_name, bool old)
{
    size_t event = 0;
    while (event < selection->events.count &&
           (!selection->events.items[event].samples ||
            strcmp(selection->events.items[event].info.name, event_name) != 0))
        event++;
    if (event < selection->events.count)
        *(old ? &builder->tree->old_event : &builder->tree->event) =
            &selection->events.items[event];
    for (size_t i = 0; i < selection->counts.count; i++) {
        const struct op_count *count = &selection->counts.items[i];
        if (selection->columns.items[count->column].event != event)
            continue;
        uint32_t app = find_app(builder, count->app);
        uint32_t id = app ? find_stack(builder, app, count->stack) : 0;
        if (!id)
            return -ENOMEM;
        struct op_tree_node *node = &builder->tree->nodes.items[id];
        *(old ? &node->old_weight : &node->weight) += count->weight;
    }
    return 0;
}

static int compare_names(const void *left, const void *right, void *context)
{
    const struct op_tree_node *nodes = context;
    return strcmp(nodes[*(const uint32_t *)left].name, nodes[*(const uint32_t *)right].name);
}

static int sort_children(struct builder *builder, struct op_tree_node *parent)
{
    struct op_tree_node *nodes = builder->tree->nodes.items;
    for (uint32_t id = parent->first_child; id; id = nodes[id].next_sibling) {
        uint32_t *child = OP_ARRAY_PUSH(&builder->path);
        if (!child)
            return -ENOMEM;
        *child = id;
    }
    if (builder->path.count > 1)
        qsort_r(builder->path.items, builder->path.count, sizeof(uint32_t), compare_names, nodes);
    for (parent->first_child = 0; builder->path.count;) {
        uint32_t id = builder->path.items[--builder->path.count];
        nodes[id].next_sibling = parent->first_child;
        parent->first_child = id;
    }
    return 0;
}

int op_tree_build(struct op_tree *tree, struct op_query *query,
                  const struct op_selection *selection, const struct op_selection *old)
{
    struct builder builder = {
        .tree = tree,
        .query = query,
        .memos = calloc(query->profile->stacks.count + 1, sizeof(struct memo)),
    };
    struct op_tree_node *root = OP_ARRAY_PUSH(&tree->nodes);
    int status = root && builder.memos ? 0 : -ENOMEM;
    if (!status)
        *root = (struct op_tree_node){.name = "", .function = OP_NO_FUNCTION};
    if (!status && selection->columns.count) {
        const char *event = selection->events.items[selection->columns.items[0].event].info.name;
        status = add_selection(&builder, selection, event, false);
        if (!status && old)
            status = add_selection(&builder, old, event, true);
    }
    for (size_t i = 0; i < tree->nodes.count && !status; i++)
        status = sort_children(&builder, &tree->nodes.items[i]);
    free(builder.memos);
    op_table_free(&builder.apps);
    op_table_free(&builder.children);
    OP_ARRAY_FREE(&builder.path);
    return status;
}

void op_tree_free(struct op_tree *tree)
{
    OP_ARRAY_FREE(&tree->nodes);
}
