#include "libsession/read/decoder.h"

#include "libsession/read/catalog.h"

enum {
    READ_AHEAD_SIZE = 32 << 10 /* bytes; a smaller segment loads faster than a thread starts */
};

static bool holds(const struct op_listed_frame *listed, enum op_frame_type type)
{
    return listed->result == OP_FRAME_FOUND && listed->frame.type == type;
}

static void warn(const struct op_decoder *decoder, const struct op_outlined_segment *segment,
                 const char *what, const struct op_listed_frame *listed)
{
    op_outline_warn_of_damage(decoder->outline, decoder->sink->visitor, segment, what,
                              listed->offset);
}

/* Also reports the segment's first damage. Returns its number of sample frames, or -ENOMEM. */
static int64_t load_definitions(struct op_decoder *decoder,
                                const struct op_outlined_segment *segment,
                                struct op_contents *contents)
{
    struct op_definitions *definitions = &decoder->definitions;
    int64_t slices = 0;
    bool warned = false;
    definitions->without_code = decoder->sink->visitor->omits & OP_WITHOUT_CODE;
    int status = op_definitions_start(definitions);
    for (size_t i = 0; status != -ENOMEM && i < contents->frames.count; i++) {
        struct op_listed_frame *listed = &contents->frames.items[i];
        status = listed->result == OP_FRAME_FOUND ? 0 : -EBADMSG;
        if (holds(listed, OP_FRAME_SAMPLES))
            slices++;
        else if (!status && listed->frame.type < OP_FRAME_RANGES)
            status =
                op_frame_file_unpack(&decoder->scratch, &listed->frame)
                    ?: op_definitions_load(definitions, decoder->sink->profile, &listed->frame);
        if (status == -EBADMSG && !warned) {
            warn(decoder, segment, listed->result == OP_FRAME_TORN ? "is cut short" : "is damaged",
                 listed);
            warned = true;
        }
    }
    if (status == -ENOMEM)
        return status;
    op_definitions_finish(definitions);
    return slices;
}

static int load_ranges(struct op_decoder *decoder, const struct op_outlined_segment *segment,
                       struct op_contents *contents)
{
    struct op_segment_ranges *ranges = &decoder->ranges;
    int status = op_segment_ranges_start(ranges, segment, &decoder->definitions);
    for (size_t i = 0; !status && ranges->history && i < contents->frames.count; i++) {
        struct op_listed_frame *listed = &contents->frames.items[i];
        if (holds(listed, OP_FRAME_RANGES) || holds(listed, OP_FRAME_REPEATS))
            status = op_frame_file_unpack(&decoder->scratch, &listed->frame)
                         ?: op_segment_ranges_add(ranges, &listed->frame);
        if (status == -EBADMSG) {
            warn(decoder, segment, "is damaged", listed);
            status = 0;
        }
    }
    return status ? status : op_segment_ranges_seal(ranges, segment);
}

static int visit_mappings(struct op_decoder *decoder)
{
    const struct op_profile_visitor *visitor = decoder->sink->visitor;
    struct op_definitions *definitions = &decoder->definitions;
    for (size_t i = 0; visitor->process_mapping && i < definitions->process_mappings.count; i++) {
        const struct op_defined_pair *pair = &definitions->process_mappings.items[i];
        struct op_profile_mapping mapping =
            op_resolve_mapping(&decoder->resolver, pair->process, pair->value);
        if (decoder->sink->profile->index->failed)
            return op_fail_memory(decoder->error);
        visitor->process_mapping(visitor->context,
                                 OP_DEFINED(definitions->processes, pair->process)->def.key.pid,
                                 &mapping);
    }
    return 0;
}

static int visit_samples(struct op_decoder *decoder, const struct op_outlined_segment *segment,
                         struct op_contents *contents)
{
    bool warned_of_state = false;
    int status = op_samples_start(&decoder->samples);
    for (size_t i = 0; !status && i < contents->frames.count; i++) {
        struct op_listed_frame *listed = &contents->frames.items[i];
        if (!holds(listed, OP_FRAME_SAMPLES))
            continue;
        struct op_frame *frame = &listed->frame;
        int unpacked = op_frame_file_unpack(&decoder->scratch, frame);
        if (unpacked == -ENOMEM)
            return op_fail_memory(decoder->error);
        status = unpacked ? 0 : op_samples_read(&decoder->samples, frame);
        if (unpacked || frame->payload.failed)
            warn(decoder, segment, "is damaged", listed);
        if (decoder->samples.met_unknown_state && !warned_of_state) {
            warn(decoder, segment, "has samples that only a later release can read", listed);
            warned_of_state = true;
        }
    }
    return status ? status : op_samples_finish(&decoder->samples);
}

static int decode_contents(struct op_decoder *decoder, const struct op_outlined_segment *segment,
                           struct op_contents *contents)
{
    const struct op_definitions *definitions = &decoder->definitions;
    int64_t slices = load_definitions(decoder, segment, contents);
    if (slices < 0)
        return op_fail_memory(decoder->error);
    if (!definitions->has_run && !slices)
        return 0;
    for (size_t i = 0; i < definitions->notices.count; i++)
        op_sink_notice(decoder->sink, definitions->notices.items[i].pid,
                       definitions->notices.items[i].text);
    int failure = load_ranges(decoder, segment, contents);
    decoder->resolver.history = decoder->ranges.history;
    if (!failure && op_resolver_start(&decoder->resolver))
        failure = -ENOMEM;
    int status = failure ? 0 : visit_mappings(decoder) ?: visit_samples(decoder, segment, contents);
    if (!status && !failure)
        failure = op_segment_ranges_finish(&decoder->ranges);
    return failure
               ? op_outline_fail(decoder->outline, decoder->ranges.later, failure, decoder->error)
               : status;
}

static void start_loading(struct op_decoder *decoder, const struct op_outlined_segment *segment,
                          bool ahead)
{
    struct op_contents_request request = {decoder->outline->folder, segment->name, segment->size,
                                          decoder->sink->visitor};
    op_contents_load(&decoder->contents[decoder->turn], request, ahead);
    decoder->loading = segment;
}

int op_decode_segment(struct op_decoder *decoder, const struct op_outline *outline,
                      const struct op_outlined_segment *segment,
                      const struct op_outlined_segment *next, const struct op_sink *sink,
                      struct op_error *error)
{
    const struct op_profile_visitor *visitor = sink->visitor;
    decoder->outline = decoder->ranges.outline = outline;
    decoder->sink = sink;
    decoder->error = decoder->samples.error = error;
    decoder->resolver.profile = decoder->ranges.profile = sink->profile;
    decoder->resolver.visitor = decoder->samples.visitor = visitor;
    decoder->resolver.definitions = &decoder->definitions;
    decoder->samples.resolver = &decoder->resolver;
    decoder->samples.counters = sink->counters;
    decoder->ranges.without_machine_code = visitor->omits & OP_WITHOUT_COMPILATION;
    op_footprint_free(&decoder->ranges.footprint);

    if (decoder->loading != segment)
        start_loading(decoder, segment, false);
    struct op_contents *contents = &decoder->contents[decoder->turn];
    decoder->loading = NULL;
    if (next && next->size >= READ_AHEAD_SIZE) {
        decoder->turn = !decoder->turn;
        start_loading(decoder, next, true);
    }
    int status = op_contents_wait(contents);
    if (status == -ENOENT && op_segment_was_replaced(outline->folder, &segment->name))
        status = -ESTALE;
    if (status == -ENOMEM || status == -ESTALE)
        return op_outline_fail(outline, segment, status, error);
    if (status && status != -ENOENT)
        op_outline_warn_of_failure(outline, visitor, segment, status);
    return status ? 0 : decode_contents(decoder, segment, contents);
}

void op_decoder_free(struct op_decoder *decoder)
{
    op_contents_free(&decoder->contents[0]);
    op_contents_free(&decoder->contents[1]);
    op_frame_file_free(&decoder->scratch);
    op_samples_free(&decoder->samples);
    op_resolver_free(&decoder->resolver);
    op_segment_ranges_free(&decoder->ranges);
    op_definitions_free(&decoder->definitions);
}
