#include "libquery/graph.h"

/* A memo holds a stack's arc from its caller, or a frame's row, for the group that last had it. */
struct memo {
    const struct op_group *group;
    uint32_t id;
};

struct found_arc {
    struct op_arc arc;
    size_t last_count; /* the last count added, plus one, so recursion adds it once */
};

struct builder {
    struct op_graph *graph;
    const struct op_rows *rows;
    struct memo *stack_arcs, *frame_places;
    OP_ARRAY(struct found_arc) found;
    uint32_t *first_arcs; /* by the callee's place: an arc plus one. The others are in `ids`. */
    struct op_table ids;
};

static uint32_t place_of_leaf(struct builder *builder, const struct op_group *group, uint32_t stack)
{
    const struct op_rows *rows = builder->rows;
    struct memo *memo = &builder->frame_places[rows->query->profile->stacks.items[stack].frame];
    if (memo->group != group) {
        const struct op_row *row = op_rows_find(rows, group, op_query_leaf(rows->query, stack));
        *memo = (struct memo){group, (uint32_t)(row - rows->rows.items)};
    }
    return memo->id;
}

/* Returns the arc, or -ENOMEM. */
static int64_t find_arc(struct builder *builder, uint32_t caller, uint32_t callee)
{
    uint32_t first = builder->first_arcs[callee];
    if (first && builder->found.items[first - 1].arc.caller == caller)
        return first - 1;
    uint64_t id = first ? op_table_get(&builder->ids, caller, callee) : 0;
    if (id)
        return (int64_t)id - 1;
    struct op_graph *graph = builder->graph;
    struct found_arc *added = OP_ARRAY_PUSH(&builder->found);
    id = builder->found.count;
    if (!added || (first && op_table_put(&builder->ids, caller, callee, id)))
        return -ENOMEM;
    if (!first)
        builder->first_arcs[callee] = (uint32_t)id;
    added->arc = (struct op_arc){
        .caller = caller, .callee = callee, .amounts = (uint32_t)graph->amounts.count};
    for (size_t i = 0; i < builder->rows->selection->columns.count; i++)
        if (!OP_ARRAY_PUSH(&graph->amounts))
            return -ENOMEM;
    return (int64_t)id - 1;
}

static int64_t arc_of_stack(struct builder *builder, const struct op_group *group, uint32_t stack)
{
    if (builder->stack_arcs[stack].group == group)
        return builder->stack_arcs[stack].id;
    uint32_t below = builder->rows->query->profile->stacks.items[stack].caller;
    int64_t id = find_arc(builder, place_of_leaf(builder, group, below),
                          place_of_leaf(builder, group, stack));
    if (id >= 0)
        builder->stack_arcs[stack] = (struct memo){group, (uint32_t)id};
    return id;
}

static int add_counts(struct builder *builder)
{
    const struct op_selection *selection = builder->rows->selection;
    const struct op_profile_stack *stacks = builder->rows->query->profile->stacks.items;
    const struct op_column *columns = selection->columns.items;
    for (size_t i = 0; i < selection->counts.count; i++) {
        const struct op_count count = selection->counts.items[i];
        uint64_t rank = columns[count.column].event == columns[0].event ? count.weight : 0;
        for (uint32_t stack = count.stack; stacks[stack].caller; stack = stacks[stack].caller) {
            int64_t id = arc_of_stack(builder, count.group, stack);
            if (id < 0)
                return -ENOMEM;
            struct found_arc *found = &builder->found.items[id];
            if (found->last_count == i + 1)
                continue;
            found->last_count = i + 1;
            found->arc.rank += rank;
            op_amount_add(&builder->graph->amounts.items[found->arc.amounts + count.column],
                          count.samples, count.weight);
        }
    }
    return 0;
}

/* The heaviest arc comes first. Ties go by the row at the end that differs within a list. */
static int compare_arcs(const void *left, const void *right)
{
    const struct op_arc *a = left, *b = right;
    if (a->rank != b->rank)
        return OP_COMPARE(b->rank, a->rank);
    return a->caller != b->caller ? OP_COMPARE(a->caller, b->caller)
                                  : OP_COMPARE(a->callee, b->callee);
}

static int list_arcs(const struct builder *builder, bool by_callee, struct op_arc_lists *lists)
{
    const struct found_arc *found = builder->found.items;
    size_t places = builder->rows->rows.count, count = builder->found.count;
    uint32_t *starts = lists->starts = calloc(places + 1, sizeof *starts);
    lists->arcs = calloc(count + 1, sizeof *lists->arcs);
    if (!starts || !lists->arcs)
        return -ENOMEM;
    for (size_t i = 0; i < count; i++)
        starts[by_callee ? found[i].arc.callee : found[i].arc.caller]++;
    for (size_t place = 1; place <= places; place++)
        starts[place] += starts[place - 1];
    for (size_t i = 0; i < count; i++)
        lists->arcs[--starts[by_callee ? found[i].arc.callee : found[i].arc.caller]] = found[i].arc;
    for (size_t place = 0; place < places; place++)
        if (starts[place + 1] - starts[place] > 1)
            qsort(lists->arcs + starts[place], starts[place + 1] - starts[place],
                  sizeof *lists->arcs, compare_arcs);
    return 0;
}

int op_graph_build(struct op_graph *graph, const struct op_rows *rows)
{
    const struct op_profile *profile = rows->query->profile;
    struct builder builder = {
        .graph = graph,
        .rows = rows,
        .stack_arcs = calloc(profile->stacks.count + 1, sizeof(struct memo)),
        .frame_places = calloc(profile->frames.count + 1, sizeof(struct memo)),
        .first_arcs = calloc(rows->rows.count + 1, sizeof(uint32_t)),
    };
    int status = builder.stack_arcs && builder.frame_places && builder.first_arcs &&
                         !OP_ARRAY_RESERVE(&builder.found, rows->rows.count + 1)
                     ? add_counts(&builder)
                     : -ENOMEM;
    free(builder.stack_arcs);
    free(builder.frame_places);
    free(builder.first_arcs);
    op_table_free(&builder.ids);
    if (!status)
        status = list_arcs(&builder, false, &graph->by_caller);
    if (!status)
        status = list_arcs(&builder, true, &graph->by_callee);
    OP_ARRAY_FREE(&builder.found);
    return status;
}

void op_graph_free(struct op_graph *graph)
{
    free(graph->by_caller.arcs);
    free(graph->by_caller.starts);
    free(graph->by_callee.arcs);
    free(graph->by_callee.starts);
    OP_ARRAY_FREE(&graph->amounts);
    *graph = (struct op_graph){0};
}

static const struct op_arc *arcs_at(const struct op_arc_lists *lists, size_t place, size_t *count)
{
    *count = lists->starts[place + 1] - lists->starts[place];
    return lists->arcs + lists->starts[place];
}

const struct op_arc *op_graph_callers(const struct op_graph *graph, size_t place, size_t *count)
{
    return arcs_at(&graph->by_callee, place, count);
}

const struct op_arc *op_graph_callees(const struct op_graph *graph, size_t place, size_t *count)
{
    return arcs_at(&graph->by_caller, place, count);
}
