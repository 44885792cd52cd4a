/*
 * Operations are stored as they arrived, which is not the order of their times, and a sample may be
 * named by one that came long after it. Replaying them would mean holding samples back until the
 * end of the profile. Instead, one question is answered directly: of the operations that cover this
 * address, which is the last before this time, and which the first after it?
 *
 * Each scope (a process, the global ranges, the kernel's) gets a segment tree over the addresses
 * where its operations begin and end. An operation is listed in the few nodes that make up its
 * range, and every list is in time order, so a question is one binary search in each node from a
 * leaf to the root, however often the address was reused. A tree is built when it is first asked.
 */
#include "libsession/read/history.h"

#include <errno.h>

#include "libsession/read/spans.h"
#include "libutil/sort.h"

struct scope {
    OP_ARRAY(struct op_history_op) ops; /* in time order once the tree is built */
    OP_ARRAY(uint64_t) edges;           /* leaf i is [edges[i], edges[i + 1]) */
    size_t *list_ends;                  /* by node; a list begins where the one before it ends */
    uint32_t *lists;                    /* indexes of operations */
};

struct op_range_history {
    struct op_intern *strings;
    struct op_table processes; /* (pid, birth) -> struct scope */
    struct scope global, kernel;
    struct op_table details; /* (serial, time) -> struct op_range_details, in `strings` */
    struct op_spans touched;
    struct op_history_sequel sequel;
    OP_ARRAY(struct op_history_op *) kept;
};

struct op_range_history *op_history_create(struct op_intern *strings)
{
    struct op_range_history *history = calloc(1, sizeof *history);
    if (history)
        history->strings = strings;
    return history;
}

static void free_scope(struct scope *scope)
{
    OP_ARRAY_FREE(&scope->ops);
    OP_ARRAY_FREE(&scope->edges);
    free(scope->list_ends);
    free(scope->lists);
}

void op_history_destroy(struct op_range_history *history)
{
    if (!history)
        return;
    size_t position = 0;
    for (struct scope *scope; (scope = op_table_next_pointer(&history->processes, &position));) {
        free_scope(scope);
        free(scope);
    }
    free_scope(&history->global);
    free_scope(&history->kernel);
    op_table_free(&history->processes);
    op_table_free(&history->details);
    OP_ARRAY_FREE(&history->touched);
    for (size_t i = 0; i < history->kept.count; i++)
        free(history->kept.items[i]);
    OP_ARRAY_FREE(&history->kept);
    free(history);
}

static struct scope *scope_for(struct op_range_history *history, uint64_t kind,
                               struct op_process_key key)
{
    if (kind != OP_SCOPE_PROCESS)
        return kind == OP_SCOPE_GLOBAL ? &history->global : &history->kernel;
    struct scope *scope = op_table_get_pointer(&history->processes, key.pid, key.birth);
    if (!scope && (scope = calloc(1, sizeof *scope)) &&
        op_table_put(&history->processes, key.pid, key.birth, (uintptr_t)scope)) {
        free(scope);
        return NULL;
    }
    return scope;
}

/* keep_text() and keep_bytes() replace their argument with the history's own copy, or with NULL if
 * it is empty. They return false if memory runs out. */
static bool keep_text(struct op_range_history *history, const char **text)
{
    bool is_empty = !*text || !**text;
    *text = is_empty ? NULL : op_intern_string(history->strings, *text);
    return is_empty || *text;
}

static bool keep_bytes(struct op_range_history *history, struct op_bytes *bytes)
{
    bytes->data = bytes->size ? op_intern_bytes(history->strings, bytes->data, bytes->size) : NULL;
    return !bytes->size || bytes->data;
}

static int keep_details(struct op_range_history *history, const struct op_history_op *op,
                        struct op_range_details details)
{
    if (!details.lines.size && !details.code.size)
        return 0;
    const void *kept = keep_bytes(history, &details.lines) && keep_bytes(history, &details.code)
                           ? op_intern_bytes(history->strings, &details, sizeof details)
                           : NULL;
    return kept ? op_table_put(&history->details, op->order.serial, op->order.time, (uintptr_t)kept)
                : -ENOMEM;
}

static bool keep_all(struct op_range_history *history, struct op_stored_range *range)
{
    struct op_range_label *label = &range->op.label;
    return keep_text(history, &label->name) && keep_text(history, &label->image) &&
           keep_text(history, &label->file) && !keep_details(history, &range->op, range->details);
}

int op_history_add(struct op_range_history *history, struct op_stored_range range)
{
    struct scope *scope = scope_for(history, range.kind, range.process);
    if (!scope || !keep_all(history, &range) || OP_ARRAY_APPEND(&scope->ops, range.op))
        return -ENOMEM;
    return range.op.size ? op_spans_add(&history->touched, range.op.start, range.op.end - 1) : 0;
}

struct op_history_op *op_history_keep(struct op_range_history *history,
                                      struct op_stored_range range)
{
    struct op_history_op *copy = keep_all(history, &range) ? malloc(sizeof *copy) : NULL;
    if (!copy || OP_ARRAY_APPEND(&history->kept, copy)) {
        free(copy);
        return NULL;
    }
    *copy = range.op;
    return copy;
}

int op_history_seal(struct op_range_history *history, struct op_history_sequel sequel)
{
    history->sequel = sequel;
    return op_spans_sort(&history->touched);
}

bool op_history_touches(const struct op_range_history *history, uint64_t first, uint64_t last)
{
    return op_spans_overlap(&history->touched, first, last);
}

/* An operation begins with its order. */
static int compare_ops(const void *left, const void *right)
{
    return op_range_order_compare(left, right);
}

/* Counts the edges at or below the address. They stay in the cache, so it does not prefetch. */
static size_t edge_rank(const struct scope *scope, uint64_t address)
{
    const uint64_t *low = scope->edges.items;
    for (size_t count = scope->edges.count; count > 1; count -= count / 2)
        low += low[count / 2] <= address ? count / 2 : 0;
    return (size_t)(low - scope->edges.items) + (*low <= address);
}

/* This runs twice: first to count each node's operations, and then to fill the nodes' lists. */
static void distribute(struct scope *scope)
{
    size_t leaves = scope->edges.count;
    for (size_t i = 0; i < scope->ops.count; i++) {
        size_t low = leaves + edge_rank(scope, scope->ops.items[i].start) - 1;
        size_t high = leaves + edge_rank(scope, scope->ops.items[i].end) - 1;
        for (; low < high; low = (low + 1) / 2, high /= 2) {
            size_t nodes[2] = {low & 1 ? low : 0, high & 1 ? high - 1 : 0};
            for (size_t side = 0; side < 2; side++) {
                if (!nodes[side])
                    continue;
                size_t place = scope->list_ends[nodes[side]]++;
                if (scope->lists)
                    scope->lists[place] = (uint32_t)i;
            }
        }
    }
}

static int build_tree(struct scope *scope)
{
    size_t count = scope->ops.count;
    if (count > UINT32_MAX || OP_ARRAY_RESERVE(&scope->edges, 2 * count))
        return -ENOMEM;
    OP_ARRAY_SORT(&scope->ops, compare_ops);
    uint64_t *edges = scope->edges.items;
    for (size_t i = 0; i < count; i++) {
        edges[2 * i] = scope->ops.items[i].start;
        edges[2 * i + 1] = scope->ops.items[i].end;
    }
    if (op_sort_by_address(edges, 2 * count, sizeof *edges))
        return -ENOMEM;
    size_t leaves = 1;
    for (size_t i = 1; i < 2 * count; i++) {
        if (edges[i] != edges[leaves - 1])
            edges[leaves++] = edges[i];
    }
    scope->edges.count = leaves;

    free(scope->list_ends);
    if (!(scope->list_ends = calloc(2 * leaves, sizeof *scope->list_ends)))
        return -ENOMEM;
    distribute(scope);
    size_t total = 0;
    for (size_t node = 0; node < 2 * leaves; node++) {
        size_t length = scope->list_ends[node];
        scope->list_ends[node] = total;
        total += length;
    }
    if (!(scope->lists = calloc(total + 1, sizeof *scope->lists)))
        return -ENOMEM;
    distribute(scope);
    return 0;
}

struct neighbours {
    struct op_history_op *before, *after;
};

/* Finds the operations on `address` just before and after `moment`. An equal one is before it. */
static struct neighbours search(const struct scope *scope, uint64_t address,
                                const struct op_history_op *moment)
{
    struct neighbours found = {0};
    size_t rank = scope->lists ? edge_rank(scope, address) : 0;
    for (size_t node = rank ? scope->edges.count + rank - 1 : 0; node; node /= 2) {
        struct op_history_op *ops = scope->ops.items;
        size_t first = scope->list_ends[node - 1], last = scope->list_ends[node], low = first;
        for (size_t high = last; low < high;) {
            size_t middle = low + (high - low) / 2;
            if (compare_ops(&ops[scope->lists[middle]], moment) <= 0)
                low = middle + 1;
            else
                high = middle;
        }
        if (low > first && (!found.before || &ops[scope->lists[low - 1]] > found.before))
            found.before = &ops[scope->lists[low - 1]];
        if (low < last && (!found.after || &ops[scope->lists[low]] < found.after))
            found.after = &ops[scope->lists[low]];
    }
    return found;
}

struct search_state {
    struct op_range_history *history;
    const struct op_history_question *question;
    struct op_history_answer *answer;
    int status;
};

/* Searches a scope at `time`, and narrows the span over which the answer holds. */
static struct neighbours search_scope(struct search_state *state, struct scope *scope,
                                      uint64_t time)
{
    if (!scope || !scope->ops.count)
        return (struct neighbours){0};
    if (!scope->lists && build_tree(scope))
        state->status = -ENOMEM;
    struct op_history_op moment = {.order = {time, UINT64_MAX}};
    struct neighbours found = search(scope, state->question->site.address, &moment);
    struct op_history_answer *answer = state->answer;
    if (found.before)
        answer->from = OP_MAX(answer->from, found.before->order.time);
    if (found.after && found.after->order.time > state->question->time)
        answer->until = OP_MIN(answer->until, found.after->order.time);
    return found;
}

static struct op_history_op *newer(struct op_history_op *a, struct op_history_op *b)
{
    return !a || (b && compare_ops(b, a) > 0) ? b : a;
}

static const struct op_range_order *order_if_added(const struct op_history_op *op)
{
    return op && op->size ? &op->order : NULL;
}

/* Returns the next add at the address, unless it is exact and so names no earlier sample. */
static struct op_history_op *late_name(const struct search_state *state, enum op_range_scope kind,
                                       const struct scope *scope, struct op_history_op *next)
{
    const struct op_range_site *site = &state->question->site;
    while (next && !next->size)
        next = search(scope, site->address, next).after;
    const struct op_history_sequel *sequel = &state->history->sequel;
    if (!site->in_file && (!next || next->order.time > sequel->end)) {
        struct op_history_op *later =
            sequel->first_add(sequel->context, kind, state->question->process->key, site->address);
        if (later && (!next || compare_ops(later, next) < 0))
            next = later;
    }
    return next && op_names_earlier(next) ? next : NULL;
}

static struct scope *scope_of(struct op_range_history *history, struct op_process_key key)
{
    return op_table_get_pointer(&history->processes, key.pid, key.birth);
}

int op_history_ask(struct op_range_history *history, const struct op_history_question *question,
                   struct op_history_answer *answer)
{
    *answer = (struct op_history_answer){.until = UINT64_MAX};
    struct search_state state = {history, question, answer, 0};
    const struct op_process_def *process = question->process;

    struct scope *own_scope = scope_of(history, process->key);
    struct neighbours own = search_scope(&state, own_scope, question->time);
    uint64_t forked = process->key.birth;
    for (uint32_t i = 0; i < process->ancestor_count; i++) {
        struct scope *ancestor = scope_of(history, process->ancestors[i]);
        own.before = newer(own.before,
                           search_scope(&state, ancestor, OP_MIN(forked, question->time)).before);
        forked = process->ancestors[i].birth;
    }
    if (order_if_added(own.before)) {
        answer->range = own.before;
        return state.status;
    }

    struct neighbours global = search_scope(&state, &history->global, question->time);
    struct neighbours kernel = search_scope(&state, &history->kernel, question->time);
    const struct op_range_site *site = &question->site;
    answer->range = (struct op_history_op *)op_range_winner(
        site, NULL, order_if_added(global.before), order_if_added(kernel.before));
    /* A later range only names a sample that has no name, as in a module between its functions. */
    if (question->has_name || (answer->range && answer->range->label.name))
        return state.status;

    struct op_history_op *late = late_name(&state, OP_SCOPE_PROCESS, own_scope, own.after);
    if (!late && (late = late_name(&state, OP_SCOPE_GLOBAL, &history->global, global.after)) &&
        !op_global_range_applies(site, late->order.time))
        late = NULL;
    if (!late)
        late = late_name(&state, OP_SCOPE_KERNEL, &history->kernel, kernel.after);
    if (late) {
        answer->range = late;
        answer->late = true;
    }
    return state.status;
}

struct op_range_details op_history_details(const struct op_range_history *history,
                                           const struct op_history_op *range)
{
    const struct op_range_details *details =
        op_table_get_pointer(&history->details, range->order.serial, range->order.time);
    return details ? *details : (struct op_range_details){0};
}
