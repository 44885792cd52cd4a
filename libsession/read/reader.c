/*
 * A read has three stages. outline.c learns which segments are wanted. This file then plans where
 * each one's samples are cheapest to get, in a summary or in the segment, and renews the summaries
 * where that pays. pass.c carries the plan out.
 */
#include "libsession/read/profile.h"

#include <fcntl.h>

#include "libsession/read/catalog.h"
#include "libsession/read/pass.h"
#include "libsession/read/summarize.h"
#include "libutil/io.h"

struct plan {
    const struct op_outline *outline;
    enum op_summary_form form;
    OP_ARRAY(struct op_summary) summaries; /* has room for all, because the items point into it */
    struct op_pass_items items;
};

/* The pass tests this again, exactly, by the segment's cells. */
static bool may_use_summary(const struct plan *plan, const struct op_outlined_segment *segment)
{
    const struct op_profile_visitor *visitor = plan->outline->visitor;
    struct op_time_span span = {segment->span.first, segment->span.last - 1};
    if (!segment->wanted || !segment->span.last)
        return false;
    if (plan->form != OP_SUMMARY_OF_TOTALS)
        return op_is_in_one_step(visitor, span);
    /* A thinned minute is one slice, which a bound cannot cut. */
    uint64_t minute = op_summary_visitor(plan->form)->step;
    return segment->name.thinned ||
           ((span.first >= visitor->since || visitor->since % minute == 0) &&
            (span.last < visitor->until || visitor->until % minute == 0));
}

/* Renewing decodes all that a summary lacks, so it waits for a read that needs half of that. */
static bool is_worth_renewing(const struct plan *plan, const struct op_summary *summary)
{
    uint64_t lacking = 0, needed = 0;
    for (size_t i = 0; i < summary->block.count; i++) {
        const struct op_outlined_segment *segment = &summary->block.segments[i];
        uint64_t size = op_summary_lacks(summary, i) ? segment->size : 0;
        lacking += size;
        needed += may_use_summary(plan, segment) ? size : 0;
    }
    return needed && 2 * needed >= lacking;
}

/* Returns 0 or -ENOMEM. */
static int plan_block(struct plan *plan, struct op_block block)
{
    struct op_summary *summary = NULL;
    for (size_t i = 0; plan->form != OP_SUMMARY_FORMS && !summary && i < block.count; i++) {
        if (!may_use_summary(plan, &block.segments[i]))
            continue;
        summary = &plan->summaries.items[plan->summaries.count++];
        *summary = (struct op_summary){plan->outline, block, .form = plan->form};
        if (op_summary_load(summary))
            return -ENOMEM;
        /* If that fails, as on a full disk, the read does without. */
        if (plan->outline->writes_derived && is_worth_renewing(plan, summary))
            op_summary_renew(summary, NULL, NULL);
    }
    for (size_t i = 0; i < block.count; i++) {
        const struct op_outlined_segment *segment = &block.segments[i];
        bool is_summarized =
            summary && summary->segments[i].cells && may_use_summary(plan, segment);
        if (segment->wanted &&
            OP_ARRAY_APPEND(&plan->items,
                            (struct op_pass_item){segment, is_summarized ? summary : NULL}))
            return -ENOMEM;
    }
    return 0;
}

static bool takes_digests(const struct op_profile_visitor *visitor)
{
    return visitor->sums && visitor->step && !visitor->live_heap && !visitor->process_mapping;
}

static int read_wanted(const struct op_outline *outline, const struct op_sink *sink,
                       struct op_error *error)
{
    const struct op_profile_visitor *visitor = sink->visitor;
    struct op_pass pass = {outline, sink, takes_digests(visitor) ? visitor : NULL,
                           .detail = sink->profile->index->detail};
    struct plan plan = {outline, .form = pass.form && outline->uses_derived
                                             ? op_summary_form_for(visitor, pass.detail)
                                             : OP_SUMMARY_FORMS};
    int status = OP_ARRAY_RESERVE(&plan.summaries, outline->segments.count);
    struct op_block block;
    for (size_t i = 0; !status && i < outline->segments.count; i += block.count) {
        block = op_block_at(outline, i);
        status = plan_block(&plan, block);
    }
    status = status ? op_fail_memory(error)
                    : op_pass_run(&pass, plan.items.items, plan.items.count, error);
    for (size_t i = 0; i < plan.summaries.count; i++)
        op_summary_free(&plan.summaries.items[i]);
    OP_ARRAY_FREE(&plan.summaries);
    OP_ARRAY_FREE(&plan.items);
    return status;
}

static void widen(uint64_t *first, uint64_t *last, struct op_time_span span)
{
    if (span.last && (!*last || span.first < *first))
        *first = span.first;
    *last = OP_MAX(*last, span.last);
}

static void describe_folder(const struct op_outline *outline, struct op_profile_summary *summary)
{
    summary->segments = outline->segments.count;
    for (size_t i = 0; i < outline->segments.count; i++) {
        const struct op_outlined_segment *segment = &outline->segments.items[i];
        if (segment->failure)
            op_outline_warn_of_failure(outline, outline->visitor, segment, segment->failure);
        widen(&summary->first_time, &summary->last_time, segment->span);
        if (segment->wanted && segment->name.thinned)
            widen(&summary->thinned.first, &summary->thinned.last, segment->span);
    }
}

int op_profile_read(struct op_profile *profile, const char *folder,
                    const struct op_profile_visitor *visitor, struct op_profile_summary *summary,
                    struct op_error *error)
{
    struct op_profile_summary unwanted;
    summary = summary ? summary : &unwanted;
    *summary = (struct op_profile_summary){0};
    struct op_outline outline = {.visitor = visitor,
                                 .path = folder,
                                 .folder = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC)};
    if (outline.folder < 0)
        return op_fail(error, -errno, "cannot read %s: %m", folder);
    struct op_table given_notices = {0};
    struct op_sink sink = {profile, visitor, summary->counters, .given_notices = &given_notices};
    op_catalog_serve(profile, visitor);
    int status = op_outline_folder(&outline, error);
    if (!status) {
        describe_folder(&outline, summary);
        status = read_wanted(&outline, &sink, error);
    }
    if (!status && profile->index->failed)
        status = op_fail_memory(error);
    op_table_free(&given_notices);
    op_close(&outline.folder);
    op_outline_free(&outline);
    return status;
}
