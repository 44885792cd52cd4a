/* The files of a session directory. */
#include <unistd.h>

#include "libquery/graph.h"
#include "libquery/tree.h"
#include "libsession/control/command.h"
#include "libsession/format/frame.h"
#include "libsession/thin/thin.h"
#include "libutil/clock.h"
#include "libutil/line_reader.h"
#include "tests/fuzz/fuzz.h"

static void require_same_mapping(const struct op_command *a, const struct op_command *b)
{
    const struct op_range_op *x = &a->range, *y = &b->range;
    REQUIRE(x->verb == y->verb && x->scope == y->scope && x->pid == y->pid && x->time == y->time);
    REQUIRE(x->start == y->start && x->end == y->end);
    REQUIRE(fuzz_same_string(x->label.name, y->label.name));
    REQUIRE(fuzz_same_string(x->label.image, y->label.image));
    REQUIRE(fuzz_same_string(x->label.file, y->label.file) && x->label.line == y->label.line);
    REQUIRE(a->stamp.has_boot == b->stamp.has_boot && a->stamp.boot == b->stamp.boot);
    REQUIRE(a->stamp.start_ticks == b->stamp.start_ticks && a->stamp.layout == b->stamp.layout);
}

static void parse_command(const struct op_line *line)
{
    struct op_command command, again;
    struct op_error error = {0};
    char *text = fuzz_copy(op_cursor_over(line->text, line->length));
    if (!fuzz_explained(op_command_parse(text, line->length, &command, &error), &error) &&
        command.verb == OP_VERB_MAPPING && line->length < OP_PIPE_LINE_LIMIT) {
        REQUIRE(command.text_end > text && command.text_end <= text + line->length);
        struct op_buffer stored = {0};
        op_command_format(&stored, &command.range, &command.stamp);
        REQUIRE(!op_command_parse((const char *)stored.data, stored.size - 1, &again, NULL));
        require_same_mapping(&command, &again);
        op_buffer_free(&stored);
    }
    free(text);
}

/* A mapping that was accepted must come back unchanged from the commands file. */
FUZZ_TARGET(commands)
{
    struct op_line_reader reader = {.limit = OP_STORED_LINE_LIMIT};
    struct op_line line;
    for (size_t piece = 1 + op_cursor_left(&input) % 200; op_cursor_left(&input);) {
        piece = OP_MIN(piece, op_cursor_left(&input));
        op_line_reader_feed(&reader, op_cursor_bytes(&input, piece), piece);
        while (op_line_reader_next(&reader, &line))
            parse_command(&line);
    }
    if (op_line_reader_finish(&reader, &line))
        parse_command(&line);
    op_line_reader_free(&reader);
}

static int check_group(void *context, const struct op_profile_group *group)
{
    const struct op_profile *profile = context;
    REQUIRE(group->thread < profile->threads.count && group->event < profile->events.count);
    REQUIRE(group->state <= OP_STATE_ALLOCATED);
    for (size_t i = 0; i < group->count; i++)
        REQUIRE(group->counts[i].stack && group->counts[i].stack < profile->stacks.count);
    return 0;
}

static void check_warning(void *context, const char *text)
{
    (void)context;
    REQUIRE(*text);
}

static void check_notice(void *context, uint32_t pid, const char *text)
{
    (void)context;
    (void)pid;
    fuzz_read_string(text);
}

static void check_event_counter(void *context, uint32_t event, enum op_counter counter,
                                uint64_t amount)
{
    (void)amount;
    REQUIRE(event < ((const struct op_profile *)context)->events.count &&
            counter < OP_COUNTER_COUNT);
}

static void check_mapping(void *context, uint32_t pid, const struct op_profile_mapping *mapping)
{
    (void)pid;
    REQUIRE(mapping->image < ((const struct op_profile *)context)->images.count);
}

/* Views follow these ids and strings without a check of their own. */
static void check_tables(const struct op_profile *profile)
{
    for (size_t i = 1; i < profile->stacks.count; i++) {
        REQUIRE(profile->stacks.items[i].caller < i);
        REQUIRE(profile->stacks.items[i].frame < profile->frames.count);
    }
    for (size_t i = 0; i < profile->frames.count; i++) {
        REQUIRE(profile->frames.items[i].symbol < profile->symbols.count);
        REQUIRE(profile->frames.items[i].mapping < profile->mappings.count);
    }
    for (size_t i = 0; i < profile->symbols.count; i++) {
        const struct op_profile_symbol *symbol = &profile->symbols.items[i];
        REQUIRE(symbol->image < profile->images.count && symbol->name);
        fuzz_read_string(symbol->name);
        fuzz_read_string(symbol->file);
        fuzz_read(symbol->code.data, symbol->code.size);
        struct op_cursor table = op_cursor_over(symbol->lines.data, symbol->lines.size);
        for (struct op_range_line row; op_range_line_next(&table, &row);)
            fuzz_read_string(row.function);
    }
    for (size_t i = 0; i < profile->images.count; i++) {
        const struct op_profile_image *image = &profile->images.items[i];
        REQUIRE(image->path && image->type <= OP_IMAGE_RANGE && image->kind <= OP_CODE_UNKNOWN);
        fuzz_read_string(image->path);
        fuzz_read_string(image->build_id);
    }
    for (size_t i = 0; i < profile->threads.count; i++) {
        const struct op_profile_thread *thread = &profile->threads.items[i];
        REQUIRE(thread->run < profile->runs.count);
        REQUIRE(thread->app && thread->command && thread->cgroup && thread->container);
        fuzz_read_string(thread->app);
    }
}

/* "FRAME" parts the frames. Each is a type and a time, or a 0 for bytes to be stored as they are.
 * A type's top bit makes the frame one of format 1. */
static void write_segment(uint64_t number, struct op_cursor frames, ZSTD_CCtx *zstd)
{
    struct op_buffer file = {0};
    op_buffer_put(&file, OP_SEGMENT_MAGIC, strlen(OP_SEGMENT_MAGIC));
    op_buffer_u32(&file, OP_FORMAT_VERSION);
    op_buffer_u32(&file, ~(uint32_t)OP_FORMAT_VERSION);
    while (op_cursor_left(&frames)) {
        struct op_frame frame = {.payload = fuzz_take_until(&frames, "FRAME")};
        uint8_t type = op_cursor_u8(&frame.payload);
        if (type) {
            frame.type = type & 0x7f;
            frame.version = type & 0x80 ? 1 : OP_FORMAT_VERSION;
            frame.time = op_cursor_u64(&frame.payload);
            op_frame_pack(&file, &frame, zstd);
        } else {
            op_buffer_put(&file, frame.payload.next, op_cursor_left(&frame.payload));
        }
    }
    fuzz_put_file(op_segment_name(number).text, op_cursor_over(file.data, file.size));
    op_buffer_free(&file);
}

/* What every view stands on. With stored names alone, it opens none of the input's paths. */
static void query_folder(enum op_profile_detail detail)
{
    struct op_query *query = op_query_create(
        &(struct op_query_options){.detail = detail, .stored_names = true, .no_flush = true});
    struct op_spec spec = {0};
    struct op_selection selection = {0};
    struct op_rows rows = {0};
    struct op_graph graph = {0};
    struct op_tree tree = {0};
    struct op_error error = {0};
    REQUIRE(!op_spec_add(&spec, OP_SPEC_SESSION, fuzz_folder_path(), NULL));
    struct op_grouping grouping = {.keys = OP_BY_APP | OP_BY_STACK};
    if (!fuzz_explained(op_query_select(query, &spec, &grouping, &selection, &error), &error)) {
        struct op_rows_options options = {
            .level = OP_ROWS_FUNCTION, .inclusive = true, .details = detail != OP_KEEP_SYMBOLS};
        REQUIRE(!op_rows_build(&rows, query, &selection, &options));
        REQUIRE(!op_graph_build(&graph, &rows));
        REQUIRE(!op_tree_build(&tree, query, &selection, NULL));
    }
    op_tree_free(&tree);
    op_graph_free(&graph);
    op_rows_free(&rows);
    op_selection_free(&selection);
    op_spec_free(&spec);
    op_query_destroy(query);
}

static void thin_folder(void)
{
    static const atomic_bool never;
    struct op_thinner thinner = {.after = 1, .stop = &never};
    struct op_error error = {0};
    while (op_thin_next(&thinner, fuzz_folder(), UINT64_MAX, &error) > 0)
        continue;
    op_thinner_free(&thinner);
}

/*
 * A mutated file would fail its checksums, so the input is plain frames, which are packed here. Two
 * bytes of options come first, and "SEGMENT" parts the two files.
 */
FUZZ_TARGET(segments)
{
    static ZSTD_CCtx *zstd;
    zstd = zstd ? zstd : ZSTD_createCCtx();
    uint16_t options = op_cursor_u16(&input);
    /* What was thinned of the last input would hide this one. */
    for (uint64_t sum = 2; sum <= 4; sum++)
        unlinkat(fuzz_folder(), op_thinned_segment_name(sum / 2, sum - sum / 2).text, 0);
    write_segment(1, fuzz_take_until(&input, "SEGMENT"), options & 0x80 ? zstd : NULL);
    write_segment(2, input, NULL);
    if (options >> 14 == 3)
        thin_folder();

    enum op_profile_detail detail = OP_MIN(options & 3, OP_KEEP_MAPPINGS);
    if (options & 0x40) {
        query_folder(detail);
        return;
    }
    struct op_profile *profile = op_profile_create(detail);
    struct op_profile_visitor visitor = {.since = options & 4 ? 1700000002 * OP_SECOND : 0,
                                         .until = options & 8 ? 1700000004 * OP_SECOND : 0,
                                         .leaves_only = options & 16,
                                         .frames = OP_MIN(options >> 8 & 3, OP_FRAMES_NATIVE),
                                         .inlined_frames = options & 0x400,
                                         .live_heap = options & 0x800,
                                         .notice = check_notice,
                                         .event_counter = check_event_counter,
                                         .context = profile,
                                         .group = check_group,
                                         .warning = check_warning,
                                         .process_mapping = options & 32 ? check_mapping : NULL};
    struct op_profile_summary summary;
    struct op_error error = {0};
    fuzz_explained(op_profile_read(profile, fuzz_folder_path(), &visitor, &summary, &error),
                   &error);
    check_tables(profile);
    op_profile_destroy(profile);
}
