/*
 * A busy machine has more distinct stacks in 15 seconds than Pyroscope takes. Detail is given up in
 * the order in which it is least missed, and only as far as is needed:
 *   1. addresses, lines and thread ids;
 *   2. the callers of the lightest stacks, which leaves each function's own time exact;
 *   3. their leaves, which leaves each label's total exact;
 *   4. their labels.
 */
#include "libexport/pprof_scrape.h"

#include "libexport/pprof.h"
#include "libquery/binaries.h"

enum {
    SIZE_LIMIT = 4 << 20, /* bytes before compression */
    SAMPLE_LIMIT = 16000,
    DEPTH_LIMIT = 1000,
    FEWEST_SAMPLES = 64, /* If this many are too large, their names are, and folding cannot help. */
};

enum omission {
    OMIT_CALLERS,
    OMIT_FRAMES,
    OMIT_LABELS,
    OMISSIONS
};

struct planner {
    const struct op_report *report;
    struct op_pprof_plan plan;
    struct op_intern stacks;     /* the samples' frames; one copy each, so their pointers compare */
    struct op_intern kinds;      /* of frames and threads that a coarse plan does not tell apart */
    OP_ARRAY(uint32_t) examples; /* by kind: the first frame or thread that was met */
    struct op_table frame_examples;
    bool failed; /* for lack of memory */
};

static uint32_t example_of_kind(struct planner *planner, const uintptr_t *kind, size_t words,
                                uint32_t candidate)
{
    int64_t id = op_intern_id(&planner->kinds, kind, words * sizeof *kind);
    planner->failed |= id < 0 || ((size_t)id == planner->examples.count &&
                                  OP_ARRAY_APPEND(&planner->examples, candidate));
    return planner->failed ? candidate : planner->examples.items[id];
}

static uint32_t coarse_frame(struct planner *planner, uint32_t frame)
{
    uint64_t known = op_table_get(&planner->frame_examples, frame, 0);
    if (known)
        return (uint32_t)(known - 1);
    struct op_query *query = planner->report->query;
    struct op_location chain[OP_INLINE_LIMIT];
    uintptr_t kind[2 + OP_INLINE_LIMIT] = {'f', query->frame_functions.items[frame]};
    size_t count = op_query_frame_chain(query, frame, chain), words = 2;
    for (size_t i = 0; i < count; i++)
        if (chain[i].function)
            kind[words++] = (uintptr_t)op_query_string(query, chain[i].function);
    uint32_t example = example_of_kind(planner, kind, words, frame);
    planner->failed |= op_table_put(&planner->frame_examples, frame, 0, example + 1ULL) != 0;
    return example;
}

static uint32_t coarse_thread(struct planner *planner, uint32_t id)
{
    const struct op_profile_thread *thread = &planner->report->query->profile->threads.items[id];
    const uintptr_t kind[] = {'t',
                              thread->run,
                              (uintptr_t)thread->app,
                              (uintptr_t)thread->command,
                              (uintptr_t)thread->cgroup,
                              (uintptr_t)thread->container};
    return example_of_kind(planner, kind, OP_COUNT_OF(kind), id);
}

static void set_frames(struct planner *planner, struct op_pprof_sample *sample,
                       const uint32_t *frames, size_t depth)
{
    sample->frames = op_intern_bytes(&planner->stacks, frames, depth * sizeof *frames);
    sample->depth = sample->frames ? depth : 0;
    planner->failed |= !sample->frames;
}

static void add_count(struct planner *planner, const struct op_count *count)
{
    const struct op_profile *profile = planner->report->query->profile;
    bool coarse = planner->plan.coarse;
    uint32_t frames[DEPTH_LIMIT];
    size_t depth = 0;
    for (uint32_t stack = count->stack; stack; stack = profile->stacks.items[stack].caller) {
        uint32_t frame = profile->stacks.items[stack].frame;
        if (!op_pprof_has_location(profile, frame))
            continue;
        if (depth == DEPTH_LIMIT) {
            frames[depth - 1] = OP_PPROF_OMITTED;
            break;
        }
        frames[depth++] = coarse ? coarse_frame(planner, frame) : frame;
    }
    struct op_pprof_sample sample = {.thread = coarse ? coarse_thread(planner, count->group->thread)
                                                      : count->group->thread,
                                     .column = count->column,
                                     .amount = {count->samples, count->weight}};
    set_frames(planner, &sample, frames, depth);
    planner->failed |= OP_ARRAY_APPEND(&planner->plan.samples, sample) != 0;
}

static int compare_keys(const void *left, const void *right)
{
    const struct op_pprof_sample *a = left, *b = right;
    return OP_COMPARE(a->thread, b->thread)   ?: OP_COMPARE(a->column, b->column)
           ?: OP_COMPARE(a->depth, b->depth) ?: memcmp(a->frames, b->frames, a->depth * sizeof *a->frames);
}

/* Sums the samples that have the same keys, and leaves those of one thread next to each other. */
static void merge(struct op_pprof_plan *plan)
{
    OP_ARRAY_SORT(&plan->samples, compare_keys);
    struct op_pprof_sample *samples = plan->samples.items;
    size_t kept = 0;
    for (size_t i = 0; i < plan->samples.count; i++) {
        if (kept && !compare_keys(&samples[kept - 1], &samples[i]))
            op_amount_add(&samples[kept - 1].amount, samples[i].amount.samples,
                          samples[i].amount.weight);
        else
            samples[kept++] = samples[i];
    }
    plan->samples.count = kept;
}

static void plan_counts(struct planner *planner, bool coarse)
{
    const struct op_selection *selection = &planner->report->selection;
    planner->plan.samples.count = 0;
    planner->plan.coarse = coarse;
    for (size_t i = 0; i < selection->counts.count && !planner->failed; i++)
        add_count(planner, &selection->counts.items[i]);
    if (!planner->failed)
        merge(&planner->plan);
}

static double importance(const struct op_selection *selection, const struct op_pprof_sample *sample)
{
    return op_as_samples(op_column_event(selection, sample->column), sample->amount);
}

static int compare_importance(const void *left, const void *right, void *selection)
{
    double a = importance(selection, left), b = importance(selection, right);
    return OP_COMPARE(b, a) ?: compare_keys(left, right);
}

/* Leaves at most `room` samples. Each step reserves half as much for its sums as the one before. */
static void fold(struct planner *planner, size_t room)
{
    const struct op_selection *selection = &planner->report->selection;
    struct op_pprof_plan *plan = &planner->plan;
    for (enum omission what = 0; what < OMISSIONS && plan->samples.count > room; what++) {
        qsort_r(plan->samples.items, plan->samples.count, sizeof *plan->samples.items,
                compare_importance, (void *)selection);
        for (size_t i = room - (room >> (what + 2)); i < plan->samples.count; i++) {
            struct op_pprof_sample *sample = &plan->samples.items[i];
            bool has_leaf =
                what == OMIT_CALLERS && sample->depth && *sample->frames != OP_PPROF_OMITTED;
            const uint32_t frames[] = {has_leaf ? *sample->frames : OP_PPROF_OMITTED,
                                       OP_PPROF_OMITTED};
            set_frames(planner, sample, frames, 1 + has_leaf);
            if (what == OMIT_LABELS)
                sample->thread = OP_PPROF_OMITTED;
        }
        if (planner->failed)
            return;
        merge(plan);
    }
}

static void describe(struct planner *planner)
{
    const struct op_selection *selection = &planner->report->selection;
    struct op_pprof_plan *plan = &planner->plan;
    double omitted = 0;
    for (size_t i = 0; i < plan->samples.count; i++) {
        const struct op_pprof_sample *sample = &plan->samples.items[i];
        if (sample->depth && sample->frames[sample->depth - 1] == OP_PPROF_OMITTED)
            omitted += importance(selection, sample);
    }
    char share[80] = "";
    if (omitted > 0)
        snprintf(share, sizeof share, ", and %.3g%% of the samples are under [omitted]",
                 100 * omitted / (double)selection->samples);
    snprintf(plan->comment, sizeof plan->comment,
             "To fit the limits of central servers, this profile has no addresses, lines or thread "
             "ids%s. /api/v1/report?format=pprof has it all.",
             share);
}

/* Returns the plan's size, or 0 after a failure. */
static size_t measure(struct planner *planner)
{
    size_t size = 0;
    planner->failed =
        planner->failed || op_pprof_write(planner->report, &planner->plan, NULL, &size);
    return planner->failed ? 0 : size;
}

static void fit(struct planner *planner)
{
    if (planner->report->selection.counts.count <= SAMPLE_LIMIT) {
        plan_counts(planner, false);
        if (measure(planner) <= SIZE_LIMIT)
            return;
    }
    plan_counts(planner, true);
    for (size_t room = SAMPLE_LIMIT; room >= FEWEST_SAMPLES && !planner->failed;) {
        fold(planner, room);
        describe(planner);
        size_t size = measure(planner);
        if (size <= SIZE_LIMIT)
            return;
        room = (size_t)((double)planner->plan.samples.count * 0.9 * SIZE_LIMIT / (double)size);
    }
}

static int write_scrape(const struct op_report *report, FILE *output)
{
    struct planner planner = {.report = report};
    fit(&planner);
    size_t size;
    int status = planner.failed ? -ENOMEM : op_pprof_write(report, &planner.plan, output, &size);
    OP_ARRAY_FREE(&planner.plan.samples);
    op_intern_free(&planner.stacks);
    op_intern_free(&planner.kinds);
    OP_ARRAY_FREE(&planner.examples);
    op_table_free(&planner.frame_examples);
    return status;
}

const struct op_view op_scrape_view = {
    "pprof scrape", OP_VIEW_STACKS | OP_VIEW_MAPPINGS | OP_VIEW_PLAIN_NAMES, .write = write_scrape};
