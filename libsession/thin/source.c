#include "libsession/thin/source.h"

#include "libsession/read/stored_range.h"
#include "libutil/io.h"

enum {
    /* These bound the memory. No recorder writes this much. */
    FILE_LIMIT = 128 << 20,
    SLICE_SAMPLE_LIMIT = 1 << 21,
};

static int add_sample(struct op_thin_source *source, const struct op_encoder_sample *sample,
                      uint64_t stack)
{
    const struct op_definitions *definitions = &source->definitions;
    uint64_t least;
    if (!stack || stack >= definitions->stacks.count)
        return -EBADMSG;
    /* The encoder would store these with another count or weight. */
    if (!sample->count ||
        __builtin_mul_overflow(sample->count, definitions->run.events[sample->event].period,
                               &least) ||
        sample->weight < least)
        return -ENOTSUP;
    if (source->slice.samples.count == SLICE_SAMPLE_LIMIT)
        return -EFBIG;
    if (OP_ARRAY_APPEND(&source->slice.samples, *sample))
        return -ENOMEM;
    source->slice.samples.items[source->slice.samples.count - 1].stack = (uint32_t)stack;
    return 0;
}

static uint64_t read_weight(struct op_cursor *in, uint64_t period, uint64_t count)
{
    return period ? period * count : op_cursor_uleb(in);
}

static int decode_counts(struct op_thin_source *source, struct op_encoder_sample sample,
                         uint64_t period, struct op_cursor in)
{
    int status = 0;
    for (uint64_t stack = 0; !status && op_cursor_left(&in);) {
        uint64_t step = op_frame_number(&in);
        sample.count = step & 1 ? op_cursor_uleb(&in) : 1;
        sample.weight = read_weight(&in, period, sample.count);
        status = add_sample(source, &sample, stack += step >> 1);
    }
    return in.failed ? -EBADMSG : status;
}

static int decode_timed(struct op_thin_source *source, struct op_encoder_sample sample,
                        uint64_t period, struct op_cursor in)
{
    int status = 0;
    for (uint64_t gap = 0; !status && op_cursor_left(&in);) {
        uint64_t stack = op_frame_number(&in);
        sample.count = stack ? 1 : op_cursor_uleb(&in);
        stack = stack ? stack : op_cursor_uleb(&in);
        uint64_t step = gap + (uint64_t)op_frame_signed(&in);
        gap = sample.time ? step : 0;
        sample.time += step;
        sample.weight = read_weight(&in, period, sample.count);
        status = sample.time ? add_sample(source, &sample, stack) : -EBADMSG;
    }
    return in.failed ? -EBADMSG : status;
}

static int decode_group(struct op_thin_source *source, struct op_cursor *in, uint32_t version)
{
    const struct op_definitions *definitions = &source->definitions;
    uint64_t thread = op_cursor_uleb(in), cpu = op_cursor_uleb(in), number = op_cursor_uleb(in);
    uint64_t event = version == 1 ? number : number >> 1;
    if (!thread || thread >= definitions->threads.count || event >= definitions->run.event_count)
        return -EBADMSG;
    uint64_t period = version == 1 ? op_cursor_uleb(in)
                      : number & 1 ? 0
                                   : OP_MAX(definitions->run.events[event].period, 1);
    struct op_cursor counted = op_frame_block(in), timed = op_frame_block(in);
    struct op_cursor extension = op_frame_extension(in, version);
    uint64_t state = op_cursor_uleb(&extension);
    if (state >= OP_STATE_COUNT || op_cursor_left(&extension))
        return -ENOTSUP;
    source->slice.carries_heap |= state == OP_STATE_STILL_ALLOCATED;
    source->has_heap |= state >= OP_STATE_ALLOCATED;
    struct op_encoder_sample sample = {(uint32_t)thread, (uint32_t)cpu, (uint32_t)event,
                                       .state = (enum op_sample_state)state};
    int status = decode_counts(source, sample, period, counted);
    return status ? status : decode_timed(source, sample, period, timed);
}

static int decode_counters(struct op_thin_source *source, struct op_cursor *in, uint32_t version)
{
    struct op_source_slice *slice = &source->slice;
    uint64_t count = op_cursor_uleb(in);
    if (count > OP_COUNTER_COUNT)
        return -ENOTSUP;
    for (size_t i = 0; i < OP_COUNTER_COUNT; i++)
        slice->counters[i] = i < count ? op_cursor_uleb(in) : 0;
    struct op_cursor list = slice->event_counters = op_frame_extension(in, version);
    while (op_cursor_left(&list)) {
        if (op_cursor_uleb(&list) >= source->definitions.run.event_count)
            return -EBADMSG;
        if (op_cursor_uleb(&list) >= OP_COUNTER_COUNT)
            return -ENOTSUP;
        op_cursor_uleb(&list);
    }
    return list.failed ? -EBADMSG : 0;
}

int op_source_decode_slice(struct op_thin_source *source, size_t index)
{
    struct op_source_slice *slice = &source->slice;
    struct op_frame frame = source->slices.items[index];
    int status = op_frame_unpack(&frame, source->zstd, &source->plain);
    if (status)
        return status;
    struct op_cursor *in = &frame.payload;
    uint64_t duration = op_cursor_uleb(in);
    slice->start = op_cursor_uleb(in);
    slice->end = slice->start + duration;
    slice->wall_offset = (int64_t)(frame.time - duration / 2 - slice->start);
    slice->samples.count = 0;
    slice->carries_heap = false;
    status = decode_counters(source, in, frame.version);
    while (!status && op_cursor_left(in))
        status = decode_group(source, in, frame.version);
    return in->failed || slice->end < slice->start ? -EBADMSG : status;
}

/* A recorder stores waits and idle time late. Slices of one time keep their order in the file. */
static int compare_slices(const void *left, const void *right)
{
    const struct op_frame *a = left, *b = right;
    return a->time != b->time ? OP_COMPARE(a->time, b->time)
                              : OP_COMPARE(a->payload.next, b->payload.next);
}

static int survey_slices(struct op_thin_source *source)
{
    const struct op_definitions *definitions = &source->definitions;
    if (OP_ARRAY_RESERVE(&source->uses, definitions->stacks.count))
        return -ENOMEM;
    memset(source->uses.items, 0, definitions->stacks.count * sizeof *source->uses.items);
    const struct op_source_slice *slice = &source->slice;
    for (size_t i = 0; i < source->slices.count; i++) {
        int status = op_source_decode_slice(source, i);
        if (status)
            return status;
        source->start = OP_MIN(source->start, slice->start);
        source->end = OP_MAX(source->end, slice->end);
        source->wall_offset = slice->wall_offset;
        source->carries_heap |= slice->carries_heap;
        for (size_t j = 0; j < slice->samples.count; j++) {
            const struct op_encoder_sample *sample = &slice->samples.items[j];
            struct op_stack_use *use = &source->uses.items[sample->stack];
            if (!use->samples)
                use->process = definitions->threads.items[sample->thread].process;
            use->samples += (uint32_t)OP_MIN(sample->count, UINT32_MAX - use->samples);
        }
    }
    return 0;
}

static int check_operations(struct op_thin_source *source, struct op_frame frame)
{
    int status = op_frame_unpack(&frame, source->zstd, &source->plain);
    if (status)
        return status;
    struct op_range_parser parser = op_range_parser_start(&frame);
    while (op_range_parser_next(&parser))
        continue;
    if (parser.in.failed)
        return -EBADMSG;
    bool is_other_boot =
        strcmp(op_cursor_string(&frame.payload), source->definitions.run.boot_id) != 0;
    return parser.has_skipped || is_other_boot ? -ENOTSUP : 0;
}

/* The sections of definitions and the records of names both have a kind, a number and a block. */
static int check_kinds(struct op_thin_source *source, const struct op_frame *frame)
{
    bool of_names = frame->type == OP_FRAME_NAMES;
    for (struct op_cursor in = frame->payload; op_cursor_left(&in);) {
        uint64_t kind = op_cursor_uleb(&in);
        op_cursor_uleb(&in);
        struct op_cursor block = op_frame_block(&in);
        if (of_names ? kind > OP_NAMES_RECORDER : kind >= OP_SECTION_COUNT)
            return -ENOTSUP;
        if (of_names && kind == OP_NAMES_RECORDER)
            source->recorder = op_cursor_uleb(&block);
    }
    return 0;
}

static int take_frame(struct op_thin_source *source, struct op_frame *frame)
{
    int status;
    switch (frame->type) {
    case OP_FRAME_SAMPLES:
        return OP_ARRAY_APPEND(&source->slices, *frame);
    case OP_FRAME_RANGES:
    case OP_FRAME_REPEATS:
        status = source->definitions.has_run ? check_operations(source, *frame) : -EBADMSG;
        return status ? status : OP_ARRAY_APPEND(&source->operations, *frame);
    case OP_FRAME_RUN:
    case OP_FRAME_DEFINITIONS:
    case OP_FRAME_NAMES:
        status = op_frame_unpack(frame, source->zstd, &source->plain);
        if (!status && frame->type != OP_FRAME_RUN)
            status = check_kinds(source, frame);
        return status ? status : op_definitions_load(&source->definitions, source->texts, frame);
    case OP_FRAME_INDEX:
    case OP_FRAME_SUMMARY:
        return 0;
    default:
        return -ENOTSUP;
    }
}

/* Whether `id` is that of an entry, other than entry 0. */
#define IS_ID(id, table) ((id) && (id) < (table).count)

static bool are_tasks_defined(const struct op_definitions *all)
{
    bool defined = true;
    for (size_t i = 1; i < all->processes.count; i++)
        defined &= all->processes.items[i].def.app != NULL;
    for (size_t i = 1; i < all->threads.count; i++)
        defined &= IS_ID(all->threads.items[i].process, all->processes);
    for (size_t i = 0; i < all->process_mappings.count; i++)
        defined &= IS_ID(all->process_mappings.items[i].process, all->processes) &&
                   IS_ID(all->process_mappings.items[i].value, all->mappings);
    return defined;
}

static bool is_code_defined(const struct op_definitions *all)
{
    bool defined = true;
    for (size_t i = 1; i < all->images.count; i++)
        defined &= all->images.items[i].path && all->images.items[i].same_file < all->images.count;
    for (size_t i = 1; i < all->mappings.count; i++)
        defined &= IS_ID(all->mappings.items[i].image, all->images);
    for (size_t i = 1; i < all->locations.count; i++)
        defined &= IS_ID(all->locations.items[i].mapping % OP_SEGMENT_ID_LIMIT, all->mappings);
    for (size_t i = 1; i < all->stacks.count; i++)
        defined &= IS_ID(all->stacks.items[i].location, all->locations);
    return defined;
}

int op_source_load(struct op_thin_source *source, int fd)
{
    source->recorder = source->end = source->slices.count = source->operations.count = 0;
    source->start = UINT64_MAX;
    source->has_heap = source->carries_heap = false;
    op_buffer_clear(&source->file);
    int status = op_read_all(fd, FILE_LIMIT, &source->file);
    if (status || (status = op_definitions_start(&source->definitions)))
        return status;
    struct op_cursor file = op_cursor_over(source->file.data, source->file.size);
    uint32_t version = 0;
    if (source->file.size && !op_segment_header_is_intact(&file, &version))
        return -EBADMSG;
    if (version > OP_FORMAT_VERSION)
        return -ENOTSUP;
    for (struct op_frame frame; !status && op_cursor_left(&file);)
        status =
            op_frame_next(&file, &frame) == OP_FRAME_FOUND ? take_frame(source, &frame) : -EBADMSG;
    if (status)
        return status;
    op_definitions_finish(&source->definitions);
    if (!are_tasks_defined(&source->definitions) || !is_code_defined(&source->definitions) ||
        (source->slices.count && !source->definitions.has_run))
        return -EBADMSG;
    OP_ARRAY_SORT(&source->slices, compare_slices);
    return survey_slices(source);
}

void op_source_free(struct op_thin_source *source)
{
    op_definitions_free(&source->definitions);
    OP_ARRAY_FREE(&source->uses);
    OP_ARRAY_FREE(&source->slices);
    OP_ARRAY_FREE(&source->operations);
    OP_ARRAY_FREE(&source->slice.samples);
    op_buffer_free(&source->file);
    op_buffer_free(&source->plain);
}
