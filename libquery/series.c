/*
 * A night fits on a screen only in steps of a quarter of an hour, and there a bad minute is nearly
 * averaged away. So when the step is ours to choose, the samples are read in a finer grain. Each
 * point then knows its heaviest grain, and the rises are found among the grains.
 */
#include "libquery/series.h"

#include <inttypes.h>

#include "libquery/reading.h"
#include "libquery/times.h"
#include "libsession/control/client.h"
#include "libutil/clock.h"

#define MINUTE (60 * OP_SECOND)

enum {
    USUAL_STEPS = 60,
    USUAL_GRAINS = 1500, /* a day in minutes */
    SHORTEST_GAPS_IN_STEP = 60,
    LEAST_USUAL_GRAINS = 5, /* fewer cannot tell what is usual */
};

struct builder {
    struct op_series *series;
    struct op_query *query;
    const struct op_selection *selection;
    uint64_t pending_since;   /* what a recorder may still store begins here; else UINT64_MAX */
    struct op_stretch bounds; /* the user's; 0 where there is none */
    size_t recorded_grains;
    OP_ARRAY(struct op_point) grains; /* by column, group and time */
    OP_ARRAY(double) rates;
};

static uint64_t round_up(uint64_t number, uint64_t unit)
{
    return (number + unit - 1) / unit * unit;
}

static int refuse_steps(uint64_t span, struct op_error *error)
{
    return op_fail(error, -E2BIG,
                   "that makes more than %d steps; narrow --since and --until, or use --slice "
                   "%" PRIu64 "s or more",
                   OP_STEP_LIMIT, span / OP_STEP_LIMIT / OP_SECOND + 1);
}

static void choose_step(struct op_series *series, uint64_t span)
{
    series->step = OP_SECOND;
    while (span / series->step > USUAL_STEPS)
        series->step = op_next_round_duration(series->step);
    series->grain = OP_MIN(series->step, MINUTE);
    while (span / series->grain > USUAL_GRAINS || series->step % series->grain)
        series->grain = op_next_round_duration(series->grain);
}

/* The step is chosen before the pass, so that the reader can use its summaries. */
static int plan_steps(struct builder *builder, const struct op_spec *spec, uint64_t step,
                      struct op_error *error)
{
    struct op_stretch *bounds = &builder->bounds, stored;
    int status = op_spec_bounds(spec, &bounds->start, &bounds->end, error)
                     ?: op_reading_extent(builder->query, spec, &stored, error);
    if (status)
        return status;
    uint64_t now = spec->now ? spec->now : op_clock_read(CLOCK_REALTIME);
    uint64_t first = OP_MAX(stored.start, bounds->start);
    uint64_t last = bounds->end ? OP_MIN(stored.end, bounds->end) : stored.end;
    uint64_t span = last > first ? last - first : 0;
    if (bounds->start || bounds->end)
        bounds->end = bounds->end ? OP_MIN(bounds->end, now) : now;
    bool is_sampling = op_folders_have_recorder(spec, op_daemon_is_sampling);
    builder->pending_since = is_sampling ? stored.end : UINT64_MAX;
    builder->series->zone_offset = op_time_zone_offset(last ? last : now);
    builder->series->step = builder->series->grain = step;
    if (!step)
        choose_step(builder->series, span);
    return span / builder->series->step > OP_STEP_LIMIT ? refuse_steps(span, error) : 0;
}

/* Thinned and imported profiles have long slices, which a shorter grain would show as spikes. */
static bool widen_to_slices(struct op_series *series, uint64_t longest_slice)
{
    if (longest_slice <= 2 * OP_SECOND ||
        (series->grain % MINUTE == 0 && longest_slice <= series->grain + OP_SECOND))
        return false;
    series->grain = round_up(OP_MAX(series->grain, longest_slice - OP_SECOND), MINUTE);
    series->step = round_up(series->step, series->grain);
    return true;
}

static int select_grains(const struct builder *builder, const struct op_spec *spec,
                         struct op_grouping grouping, struct op_selection *selection,
                         struct op_error *error)
{
    struct op_series *series = builder->series;
    grouping.keys |= OP_BY_TIME;
    grouping.slice_offset = builder->series->zone_offset;
    for (bool widened = false;;) {
        grouping.slice = series->grain;
        int status = op_query_select(builder->query, spec, &grouping, selection, error);
        if (status == -E2BIG && series->grain < series->step)
            series->grain = series->step;
        else if (!status && !widened && widen_to_slices(series, selection->longest_slice))
            widened = true;
        else
            return status;
        op_selection_free(selection);
    }
}

static uint64_t start_of(const struct builder *builder, uint64_t time, uint64_t length)
{
    return op_step_start(time, length, builder->series->zone_offset);
}

/* Samples in a slice without any length count as if their whole step had been recorded. */
static struct op_point make_point(const struct builder *builder, struct op_point point,
                                  uint64_t length)
{
    point.time = start_of(builder, point.time, length);
    point.recorded =
        op_recorded_between(&builder->selection->recorded, point.time, point.time + length)
            ?: length;
    return point;
}

static int compare_series(const struct op_point *a, const struct op_point *b)
{
    return OP_COMPARE(a->column, b->column) ?: OP_COMPARE((uintptr_t)a->group, (uintptr_t)b->group);
}

static int compare_grains(const void *left, const void *right)
{
    const struct op_point *a = left, *b = right;
    return compare_series(a, b) ?: OP_COMPARE(a->time, b->time);
}

static int list_grains(struct builder *builder)
{
    const struct op_selection *selection = builder->selection;
    for (size_t i = 0; i < selection->counts.count; i++) {
        const struct op_count *count = &selection->counts.items[i];
        struct op_group timeless = *count->group;
        timeless.time = 0;
        struct op_point grain = {
            .group = op_intern_bytes(&builder->query->groups, &timeless, sizeof timeless),
            .column = count->column,
            .time = count->group->time,
            .amount = {count->samples, count->weight}};
        if (!grain.group || OP_ARRAY_APPEND(&builder->grains, grain))
            return -ENOMEM;
    }
    OP_ARRAY_SORT(&builder->grains, compare_grains);
    struct op_point *grains = builder->grains.items;
    size_t kept = 0;
    for (size_t i = 0; i < builder->grains.count; i++)
        if (kept && compare_grains(&grains[kept - 1], &grains[i]) == 0)
            op_amount_add(&grains[kept - 1].amount, grains[i].amount.samples,
                          grains[i].amount.weight);
        else
            grains[kept++] = make_point(builder, grains[i], builder->series->grain);
    builder->grains.count = kept;
    return 0;
}

static int compare_rates(const void *left, const void *right)
{
    return OP_COMPARE(*(const double *)right, *(const double *)left);
}

/* Returns the median rate of a group's grains. Those that it lacks were idle. */
static double usual_rate(struct builder *builder, const struct op_point *grains, size_t count)
{
    if (count <= builder->recorded_grains / 2)
        return 0;
    for (size_t i = 0; i < count; i++)
        builder->rates.items[i] = op_per_second(grains[i].amount.weight, grains[i].recorded);
    qsort(builder->rates.items, count, sizeof(double), compare_rates);
    return builder->rates.items[builder->recorded_grains / 2];
}

static double excess_of(const struct op_point *grain, double usual)
{
    return (double)grain->amount.weight - usual * (double)grain->recorded / OP_SECOND;
}

/* A rise is at least half again as much as is usual, and five standard deviations of sampling. */
static bool is_rise(const struct op_point *sum, double usual)
{
    double added = excess_of(sum, usual) / (double)OP_MAX(sum->amount.weight, 1);
    return added >= 1.0 / 3 && added * added * (double)sum->amount.samples >= 25;
}

static void keep_rise(struct op_series *series, struct op_rise rise)
{
    for (size_t i = 0; i < series->rise_count; i++) {
        struct op_rise known = series->rises[i];
        int order =
            OP_COMPARE(known.excess, rise.excess) ?: op_group_compare(rise.group, known.group);
        if (order < 0) {
            series->rises[i] = rise;
            rise = known;
        }
    }
    if (series->rise_count < OP_RISE_LIMIT)
        series->rises[series->rise_count++] = rise;
}

static void find_rise(struct builder *builder, const struct op_point *grains, size_t count)
{
    uint64_t length = builder->series->grain;
    double usual = usual_rate(builder, grains, count);
    const struct op_point *peak = grains;
    for (size_t i = 1; i < count; i++)
        if (excess_of(&grains[i], usual) > excess_of(peak, usual))
            peak = &grains[i];

    double excess = excess_of(peak, usual);
    const struct op_point *first = peak, *last = peak;
    while (first > grains && first[-1].time + length == first->time &&
           excess_of(first - 1, usual) >= excess / 2)
        first--;
    while (last + 1 < grains + count && last->time + length == last[1].time &&
           excess_of(last + 1, usual) >= excess / 2)
        last++;
    struct op_point sum = {0};
    for (const struct op_point *grain = first; grain <= last; grain++) {
        op_amount_add(&sum.amount, grain->amount.samples, grain->amount.weight);
        sum.recorded += grain->recorded;
    }
    if (is_rise(&sum, usual))
        keep_rise(builder->series, (struct op_rise){peak->group,
                                                    {first->time, last->time + length},
                                                    op_per_second(sum.amount.weight, sum.recorded),
                                                    usual,
                                                    excess});
}

static bool is_level(const struct op_selection *selection, const struct op_point *point)
{
    return op_event_is_level(op_column_event(selection, point->column));
}

/* A group that has no grain at the end of a step had nothing live then. */
static bool ends_step(const struct builder *builder, const struct op_point *grain, uint64_t start)
{
    const struct op_series *series = builder->series;
    return op_recorded_between(&builder->selection->recorded, grain->time + series->grain,
                               start + series->step) < OP_MILLISECOND;
}

/* Sums the grains of one group and column into its points. */
static int add_points(struct builder *builder, const struct op_point *grains, size_t count)
{
    struct op_series *series = builder->series;
    bool are_levels = is_level(builder->selection, grains);
    uint64_t group_weight = 0;
    for (size_t i = 0; i < count; i++)
        group_weight = are_levels ? OP_MAX(group_weight, grains[i].amount.weight)
                                  : group_weight + grains[i].amount.weight;
    struct op_point *point = NULL;
    for (size_t i = 0; i < count; i++) {
        if (!point || grains[i].time >= point->time + series->step) {
            if (!(point = OP_ARRAY_PUSH(&series->points)))
                return -ENOMEM;
            *point = make_point(builder, grains[i], series->step);
            point->amount = (struct op_amount){0};
            point->group_weight = group_weight;
        }
        if (!are_levels)
            op_amount_add(&point->amount, grains[i].amount.samples, grains[i].amount.weight);
        else if (ends_step(builder, &grains[i], point->time))
            point->amount = grains[i].amount;
        if (!point->peak_time || grains[i].amount.weight > point->peak_weight) {
            point->peak_time = grains[i].time;
            point->peak_weight = grains[i].amount.weight;
        }
    }
    return 0;
}

static int compare_points(const void *left, const void *right)
{
    const struct op_point *a = left, *b = right;
    int order = OP_COMPARE(a->time, b->time) ?: OP_COMPARE(a->column, b->column);
    return order ?: OP_COMPARE(b->amount.weight, a->amount.weight)
                 ?: op_group_compare(a->group, b->group);
}

/* A gap shrinks to whole seconds, so that it overlaps no second that has a row. */
static int add_gap(struct op_series *series, uint64_t start, uint64_t end)
{
    start = op_step_start(start + OP_SECOND - OP_MILLISECOND, OP_SECOND, 0);
    end = op_step_start(end + OP_MILLISECOND, OP_SECOND, 0);
    if (end <= start || end - start < series->step / SHORTEST_GAPS_IN_STEP)
        return 0;
    return OP_ARRAY_APPEND(&series->gaps, (struct op_stretch){start, end});
}

static int find_gaps(struct builder *builder, struct op_stretch all)
{
    const struct op_recorded *recorded = &builder->selection->recorded;
    uint64_t time = builder->bounds.start ? builder->bounds.start : all.start;
    int status = 0;
    for (size_t i = 0; i < recorded->stretches.count && !status; i++) {
        status = add_gap(builder->series, time, recorded->stretches.items[i].start);
        time = recorded->stretches.items[i].end;
    }
    /* A recorder stores idle time late, unless a reader may ask it for a dump. */
    uint64_t end = OP_MIN(builder->bounds.end, builder->pending_since);
    return status ?: add_gap(builder->series, all.end, end);
}

/* Adds a point for each event and recorded step that has none. The points must be sorted. */
static int add_idle_points(struct builder *builder, struct op_stretch all)
{
    struct op_series *series = builder->series;
    const struct op_selection *selection = builder->selection;
    uint64_t step = series->step, time = start_of(builder, all.start, step);
    int status = 0;
    for (size_t next = 0, busy = series->points.count; time < all.end && !status; time += step) {
        uint64_t recorded = op_recorded_between(&selection->recorded, time, time + step);
        for (uint32_t column = 0; column < selection->columns.count && !status; column++) {
            size_t first = next;
            while (next < busy && series->points.items[next].time == time &&
                   series->points.items[next].column == column)
                next++;
            struct op_point idle = {.column = column, .time = time, .recorded = recorded};
            /* A stretch may overhang a step by the jitter of the clock. */
            if (next == first && recorded >= OP_MILLISECOND)
                status = OP_ARRAY_APPEND(&series->points, idle);
        }
    }
    return status;
}

static int build(struct builder *builder, struct op_stretch all)
{
    struct op_series *series = builder->series;
    const struct op_point *grains = builder->grains.items;
    for (uint64_t time = start_of(builder, all.start, series->grain); time < all.end;
         time += series->grain)
        builder->recorded_grains +=
            op_recorded_between(&builder->selection->recorded, time, time + series->grain) > 0;
    int status = OP_ARRAY_RESERVE(&builder->rates, builder->grains.count);
    for (size_t first = 0, end = 0; first < builder->grains.count && !status; first = end) {
        while (end < builder->grains.count && compare_series(&grains[first], &grains[end]) == 0)
            end++;
        if (grains[first].column == grains->column && !is_level(builder->selection, grains) &&
            builder->recorded_grains >= LEAST_USUAL_GRAINS)
            find_rise(builder, &grains[first], end - first);
        status = add_points(builder, &grains[first], end - first);
    }
    while (series->rise_count &&
           series->rises[series->rise_count - 1].excess < series->rises->excess / 4)
        series->rise_count--;
    OP_ARRAY_SORT(&series->points, compare_points);
    if (!status)
        status = add_idle_points(builder, all) ?: find_gaps(builder, all);
    OP_ARRAY_SORT(&series->points, compare_points);
    return status;
}

static int arrange(struct builder *builder, struct op_error *error)
{
    const struct op_selection *selection = builder->selection;
    const struct op_stretch *stretches = selection->recorded.stretches.items;
    size_t count = selection->recorded.stretches.count;
    struct op_stretch all = {selection->first_time, selection->last_time};
    if (count)
        all = (struct op_stretch){OP_MIN(all.start, stretches->start),
                                  OP_MAX(all.end, stretches[count - 1].end)};
    if (all.end < all.start || all.end > INT64_MAX)
        return op_fail(error, -EBADMSG,
                       "the profile has impossible times; leave them out with "
                       "--since and --until");
    if ((all.end - all.start) / builder->series->grain > OP_STEP_LIMIT + 1)
        return refuse_steps(all.end - all.start, error);
    return list_grains(builder) || build(builder, all) ? op_fail_memory(error) : 0;
}

/* The pass has added up the levels of all grains, which means nothing. */
static void total_level(const struct op_series *series, struct op_selection *selection,
                        uint32_t column)
{
    struct op_amount highest = {0}, sum = {0};
    for (size_t i = 0; i < series->points.count; i++) {
        const struct op_point *point = &series->points.items[i];
        if (i && point->time != point[-1].time)
            sum = (struct op_amount){0};
        if (point->column == column)
            op_amount_add(&sum, point->amount.samples, point->amount.weight);
        if (sum.weight > highest.weight)
            highest = sum;
    }
    struct op_column *total = &selection->columns.items[column];
    struct op_selected_event *event = &selection->events.items[total->event];
    selection->samples -= total->samples - highest.samples;
    event->samples = total->samples = highest.samples;
    event->weight = total->weight = highest.weight;
}

int op_series_select(struct op_series *series, struct op_query *query, const struct op_spec *spec,
                     const struct op_grouping *grouping, struct op_selection *selection,
                     struct op_error *error)
{
    struct builder builder = {.series = series, .query = query, .selection = selection};
    int status = plan_steps(&builder, spec, grouping->slice, error)
                     ?: select_grains(&builder, spec, *grouping, selection, error)
                     ?: arrange(&builder, error);
    for (uint32_t column = 0; !status && column < selection->columns.count; column++)
        if (op_event_is_level(op_column_event(selection, column)))
            total_level(series, selection, column);
    OP_ARRAY_FREE(&builder.grains);
    OP_ARRAY_FREE(&builder.rates);
    return status;
}

double op_point_rate(const struct op_selection *selection, const struct op_point *point)
{
    return is_level(selection, point) ? (double)point->amount.weight
                                      : op_per_second(point->amount.weight, point->recorded);
}

/* The heaviest grain need not be the fastest, if others were recorded only in part. */
double op_point_peak_rate(const struct op_series *series, const struct op_selection *selection,
                          const struct op_point *point)
{
    if (is_level(selection, point))
        return (double)point->peak_weight;
    uint64_t recorded = op_recorded_between(&selection->recorded, point->peak_time,
                                            point->peak_time + series->grain);
    return OP_MAX(op_per_second(point->peak_weight, recorded), op_point_rate(selection, point));
}

void op_series_free(struct op_series *series)
{
    OP_ARRAY_FREE(&series->points);
    OP_ARRAY_FREE(&series->gaps);
    *series = (struct op_series){0};
}
