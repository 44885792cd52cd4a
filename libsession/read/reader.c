/*
 * A read takes two passes over a folder. The first is in outline.c. The second, here, decodes the
 * wanted segments one at a time, while a thread loads the next.
 */
#include "libsession/read/profile.h"

#include "libsession/read/catalog.h"
#include "libsession/read/contents.h"
#include "libsession/read/outline.h"
#include "libsession/read/samples.h"

enum {
    READ_AHEAD_SIZE = 32 << 10 /* bytes; a smaller segment loads faster than a thread starts */
};

struct reading {
    struct op_profile *profile;
    const struct op_profile_visitor *visitor;
    struct op_error *error;
    struct op_outline outline;
    struct op_definitions definitions;
    struct op_resolver resolver;
    struct op_sample_reader samples;
    struct op_table given_notices; /* (pid, text) */
};

static int unpack(struct reading *reading, struct op_frame *frame)
{
    return op_frame_unpack(frame, reading->outline.zstd, &reading->outline.plain);
}

static bool holds_samples(const struct op_listed_frame *listed)
{
    return listed->result == OP_FRAME_FOUND && listed->frame.type == OP_FRAME_SAMPLES;
}

/* Also reports the segment's first damage. Returns its number of sample frames, or -ENOMEM. */
static int64_t load_definitions(struct reading *reading, const struct op_outlined_segment *segment,
                                struct op_contents *contents)
{
    int64_t slices = 0;
    bool warned = false;
    int status = op_definitions_start(&reading->definitions);
    for (size_t i = 0; status != -ENOMEM && i < contents->frames.count; i++) {
        struct op_listed_frame *listed = &contents->frames.items[i];
        status = listed->result == OP_FRAME_FOUND ? 0 : -EBADMSG;
        if (holds_samples(listed))
            slices++;
        else if (!status && !(status = unpack(reading, &listed->frame)))
            status = op_definitions_load(&reading->definitions, reading->profile, &listed->frame);
        if (status == -EBADMSG && !warned) {
            op_outline_warn_of_damage(
                &reading->outline, segment,
                listed->result == OP_FRAME_TORN ? "is cut short" : "is damaged", listed->offset);
            warned = true;
        }
    }
    if (status == -ENOMEM)
        return status;
    op_definitions_finish(&reading->definitions);
    return slices;
}

static int visit_segment(struct reading *reading, const struct op_outlined_segment *segment,
                         struct op_contents *contents)
{
    struct op_resolver *resolver = &reading->resolver;
    const struct op_profile_visitor *visitor = reading->visitor;
    struct op_definitions *definitions = resolver->definitions;
    for (size_t i = 0; visitor->process_mapping && i < definitions->process_mappings.count; i++) {
        const struct op_defined_pair *pair = &definitions->process_mappings.items[i];
        struct op_profile_mapping mapping =
            op_resolve_mapping(resolver, pair->process, pair->value);
        if (reading->profile->index->failed)
            return op_fail_memory(reading->error);
        visitor->process_mapping(visitor->context,
                                 OP_DEFINED(definitions->processes, pair->process)->def.key.pid,
                                 &mapping);
    }
    bool warned_of_state = false;
    int status = op_samples_start(&reading->samples);
    for (size_t i = 0; !status && i < contents->frames.count; i++) {
        struct op_listed_frame *listed = &contents->frames.items[i];
        if (!holds_samples(listed))
            continue;
        struct op_frame *frame = &listed->frame;
        int unpacked = unpack(reading, frame);
        if (unpacked == -ENOMEM)
            return op_fail_memory(reading->error);
        status = unpacked ? 0 : op_samples_read(&reading->samples, frame);
        if (unpacked || frame->payload.failed)
            op_outline_warn_of_damage(&reading->outline, segment, "is damaged", listed->offset);
        if (reading->samples.met_unknown_state && !warned_of_state) {
            op_outline_warn_of_damage(&reading->outline, segment,
                                      "has samples that only a later release can read",
                                      listed->offset);
            warned_of_state = true;
        }
    }
    return status ? status : op_samples_finish(&reading->samples);
}

static void give_notices(struct reading *reading)
{
    const struct op_profile_visitor *visitor = reading->visitor;
    for (size_t i = 0; visitor->notice && i < reading->definitions.notices.count; i++) {
        const struct op_defined_notice *notice = &reading->definitions.notices.items[i];
        if (op_table_get(&reading->given_notices, notice->pid, (uintptr_t)notice->text))
            continue;
        /* Without memory for the table, the notice is only repeated. */
        op_table_put(&reading->given_notices, notice->pid, (uintptr_t)notice->text, 1);
        visitor->notice(visitor->context, notice->pid, notice->text);
    }
}

static int read_segment(struct reading *reading, struct op_outlined_segment *segment,
                        struct op_contents *contents)
{
    int status = op_contents_wait(contents);
    if (status == -ENOMEM)
        return op_fail_memory(reading->error);
    if (status) {
        segment->failure = status;
        if (status != -ENOENT)
            op_outline_warn_of_failure(&reading->outline, segment);
        return 0;
    }
    const struct op_definitions *definitions = &reading->definitions;
    int64_t slices = load_definitions(reading, segment, contents);
    if (slices < 0)
        return op_fail_memory(reading->error);
    if (!definitions->has_run && !slices)
        return 0;
    give_notices(reading);
    reading->resolver.history =
        definitions->has_run ? op_outline_history(&reading->outline, definitions->run.boot_id)
                             : NULL;
    return op_resolver_start(&reading->resolver) ? op_fail_memory(reading->error)
                                                 : visit_segment(reading, segment, contents);
}

/* Starts to load the first wanted segment from `index` on. Returns its index, or the count. */
static size_t request_next(struct reading *reading, size_t index, struct op_contents *contents,
                           bool may_read_ahead)
{
    while (index < reading->outline.segments.count &&
           !reading->outline.segments.items[index].wanted)
        index++;
    if (index < reading->outline.segments.count) {
        const struct op_outlined_segment *segment = &reading->outline.segments.items[index];
        struct op_contents_request request = {reading->outline.folder, segment->name, segment->size,
                                              reading->visitor};
        op_contents_load(contents, request, may_read_ahead && segment->size >= READ_AHEAD_SIZE);
    }
    return index;
}

static int read_wanted(struct reading *reading)
{
    const struct op_profile_visitor *visitor = reading->visitor;
    struct op_contents contents[2] = {0};
    int status = 0;
    size_t index = request_next(reading, 0, &contents[0], false);
    for (size_t turn = 0; !status && index < reading->outline.segments.count; turn = !turn) {
        size_t next = request_next(reading, index + 1, &contents[!turn], true);
        status = read_segment(reading, &reading->outline.segments.items[index], &contents[turn]);
        index = next;
        if (visitor->progress)
            visitor->progress(visitor->context, index, reading->outline.segments.count);
    }
    op_contents_free(&contents[0]);
    op_contents_free(&contents[1]);
    return status;
}

static void summarize_folder(const struct op_outline *outline, struct op_profile_summary *summary)
{
    summary->segments = outline->segments.count;
    for (size_t i = 0; i < outline->segments.count; i++) {
        const struct op_outlined_segment *segment = &outline->segments.items[i];
        if (segment->failure)
            op_outline_warn_of_failure(outline, segment);
        if (segment->span.last &&
            (!summary->last_time || segment->span.first < summary->first_time))
            summary->first_time = segment->span.first;
        summary->last_time = OP_MAX(summary->last_time, segment->span.last);
    }
}

int op_profile_read(struct op_profile *profile, const char *folder,
                    const struct op_profile_visitor *visitor, struct op_profile_summary *summary,
                    struct op_error *error)
{
    struct op_profile_summary unwanted;
    summary = summary ? summary : &unwanted;
    *summary = (struct op_profile_summary){0};
    struct reading reading = {profile, visitor, error,
                              .outline = {.profile = profile, .visitor = visitor, .path = folder}};
    reading.resolver = (struct op_resolver){
        .profile = profile, .definitions = &reading.definitions, .visitor = visitor};
    reading.samples = (struct op_sample_reader){.visitor = visitor,
                                                .resolver = &reading.resolver,
                                                .counters = summary->counters,
                                                .error = error};
    int status = op_outline_folder(&reading.outline, error);
    if (!status) {
        summarize_folder(&reading.outline, summary);
        status = read_wanted(&reading);
    }
    if (!status && profile->index->failed)
        status = op_fail_memory(error);

    op_table_free(&reading.given_notices);
    op_samples_free(&reading.samples);
    op_resolver_free(&reading.resolver);
    op_definitions_free(&reading.definitions);
    op_outline_free(&reading.outline);
    return status;
}
