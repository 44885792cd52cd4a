/*
 * The length of a step depends on how much is selected, which is known only after the one pass. So
 * during the pass a run begins with a time, rounded down to a grain that divides every step that is
 * still possible. Whenever the grain grows, the runs are merged, which bounds their size.
 */
#include "libquery/timeline.h"

#include "libutil/clock.h"
#include "libutil/cursor.h"

/* Past PAIR_BUDGET pairs of step and node, a timeline gets fewer steps, to keep the page small. */
enum {
    MOST_STEPS = 360,
    LEAST_STEPS = 24,
    PAIR_BUDGET = 6000000,
};

/* Each word has a flag for 64 nodes. A node's `weight` is its sum in the run that is still open. */
struct op_node_bits {
    uint64_t in_run, sampled;
};

static uint64_t common_divisor(uint64_t a, uint64_t b)
{
    return b ? common_divisor(b, a % b) : a;
}

/* Sets the step that suits what is selected so far, and returns the grain for it. */
static uint64_t choose_step(struct op_timeline *timeline)
{
    uint64_t most = MOST_STEPS;
    if (timeline->samples > PAIR_BUDGET && timeline->sampled_nodes)
        most = OP_MIN(most, OP_MAX(LEAST_STEPS, PAIR_BUDGET / timeline->sampled_nodes));
    uint64_t span = timeline->selection->last_time - timeline->selection->first_time;
    uint64_t step = OP_SECOND;
    while (span / step > most)
        step = op_next_round_duration(step);
    timeline->step = step;
    for (uint64_t later = step; later < 86400 * OP_SECOND;) {
        later = op_next_round_duration(later);
        step = common_divisor(step, later);
    }
    /* Steps of one second follow the recorder's slices, which need not begin at whole seconds. */
    return step > OP_SECOND ? step : 1;
}

static int add_weight(struct op_timeline *timeline, uint32_t node, uint64_t weight)
{
    while (timeline->bits.count <= node / 64)
        if (!OP_ARRAY_PUSH(&timeline->bits))
            return -ENOMEM;
    struct op_node_bits *bits = &timeline->bits.items[node / 64];
    uint64_t bit = (uint64_t)(weight > 0) << node % 64;
    timeline->sampled_nodes += (bit & ~bits->sampled) != 0;
    bits->sampled |= bit;
    bits->in_run |= bit;
    timeline->tree.nodes.items[node].weight += weight;
    return 0;
}

static void end_run(struct op_timeline *timeline)
{
    struct op_tree_node *nodes = timeline->tree.nodes.items;
    struct op_node_bits *bits = timeline->bits.items;
    uint64_t unit = 0, length = 0;
    for (size_t i = 0; i < timeline->bits.count; i++)
        for (uint64_t left = bits[i].in_run; left; left &= left - 1, length++)
            unit = common_divisor(nodes[64 * i + (size_t)__builtin_ctzll(left)].weight, unit);
    if (!unit)
        return;
    op_buffer_uleb(&timeline->runs, timeline->run_time);
    op_buffer_uleb(&timeline->runs, unit);
    op_buffer_uleb(&timeline->runs, length);
    for (size_t i = 0, previous = 0; i < timeline->bits.count; i++)
        for (; bits[i].in_run; bits[i].in_run &= bits[i].in_run - 1) {
            size_t node = 64 * i + (size_t)__builtin_ctzll(bits[i].in_run);
            op_buffer_uleb(&timeline->runs, node - previous);
            op_buffer_uleb(&timeline->runs, nodes[node].weight / unit);
            nodes[node].weight = 0;
            previous = node;
        }
}

static void move_to(struct op_timeline *timeline, uint64_t run_time)
{
    if (run_time != timeline->run_time)
        end_run(timeline);
    timeline->run_time = run_time;
}

/* Rewrites the runs at the current grain or, once `steps` is set, by step. 0 or -ENOMEM. */
static int merge_runs(struct op_timeline *timeline)
{
    end_run(timeline);
    struct op_buffer finer = timeline->runs;
    timeline->runs = (struct op_buffer){0};
    int status = finer.failed ? -ENOMEM : 0;
    for (struct op_cursor in = op_cursor_over(finer.data, finer.size);
         !status && op_cursor_left(&in);) {
        uint64_t time = op_cursor_uleb(&in);
        uint64_t unit = op_cursor_uleb(&in);
        if (timeline->steps)
            move_to(timeline,
                    OP_MIN((time - timeline->start) / timeline->step, timeline->steps - 1));
        else
            move_to(timeline, time - time % timeline->grain);
        for (uint64_t left = op_cursor_uleb(&in), node = 0; left && !status; left--) {
            node += op_cursor_uleb(&in);
            status = add_weight(timeline, (uint32_t)node, unit * op_cursor_uleb(&in));
        }
    }
    op_buffer_free(&finer);
    return status;
}

static int add_stack(struct op_timeline *timeline, const struct op_group *group, uint32_t stack,
                     uint64_t weight)
{
    uint32_t node = op_tree_node(&timeline->tree, group, stack);
    return node ? add_weight(timeline, node, weight) : -ENOMEM;
}

int op_timeline_add(void *context, const struct op_profile_group *samples,
                    const struct op_group *group, uint32_t event)
{
    struct op_timeline *timeline = context;
    if (timeline->samples && event > timeline->event)
        return 0;
    if (event < timeline->event) /* an earlier event has samples after all */
        op_timeline_free(timeline);
    timeline->event = event;
    timeline->tree.by_function = true;

    uint64_t middle = samples->time + samples->duration / 2;
    int status = 0;
    if (!timeline->grain || middle - middle % timeline->grain != timeline->run_time) {
        uint64_t old_grain = timeline->grain;
        timeline->grain = choose_step(timeline);
        status = timeline->grain == old_grain ? 0 : merge_runs(timeline);
        // NOLINTNEXTLINE(clang-analyzer-core.DivideZero): a step is at least a second
        move_to(timeline, middle - middle % timeline->grain);
    }
    for (size_t i = 0; i < samples->count && !status; i++) {
        timeline->samples += samples->counts[i].samples;
        status = add_stack(timeline, group, samples->counts[i].stack, samples->counts[i].weight);
    }
    return status;
}

/* Adds all counts of the timeline's event as one step. `side` may be NULL. */
static int add_side(struct op_timeline *timeline, const struct op_selection *side, uint64_t step)
{
    const char *event = op_column_event(timeline->selection, 0)->info.name;
    int column = side ? op_selection_find_column(side, event, 0) : -1, status = 0;
    move_to(timeline, step);
    for (size_t i = 0; column >= 0 && i < side->counts.count && !status; i++) {
        const struct op_count *count = &side->counts.items[i];
        if (count->column == (uint32_t)column)
            status = add_stack(timeline, count->group, count->stack, count->weight);
    }
    end_run(timeline);
    return timeline->runs.failed ? -ENOMEM : status;
}

int op_timeline_finish(struct op_timeline *timeline, const struct op_selection *old)
{
    const struct op_selection *selection = timeline->selection;
    choose_step(timeline);
    timeline->start = selection->first_time;
    if (timeline->step > OP_SECOND)
        timeline->start -= timeline->start % timeline->step;
    timeline->steps =
        OP_MAX((selection->last_time - timeline->start + timeline->step - 1) / timeline->step, 1);
    int status = merge_runs(timeline);
    return status ?: add_side(timeline, old, timeline->steps);
}

int op_timeline_of_totals(struct op_timeline *timeline, const struct op_selection *old)
{
    const struct op_selection *selection = timeline->selection;
    timeline->tree.by_function = true;
    timeline->start = selection->first_time;
    timeline->step = selection->last_time - selection->first_time;
    timeline->steps = 1;
    return add_side(timeline, selection, 0) ?: add_side(timeline, old, 1);
}

void op_timeline_free(struct op_timeline *timeline)
{
    op_tree_free(&timeline->tree);
    op_buffer_free(&timeline->runs);
    OP_ARRAY_FREE(&timeline->bits);
    *timeline =
        (struct op_timeline){.selection = timeline->selection,
                             .tree = {.query = timeline->tree.query, .by = timeline->tree.by}};
}
