/*
 * A summary has final names, so a range operation in any later segment may make it stale. Its head
 * says how far it has been checked against those, and whoever checks further writes that down in
 * place. Each operation is therefore tested once, and not by every report for a month.
 */
#include "libsession/read/summary_file.h"

#include <fcntl.h>
#include <unistd.h>

#include "libutil/clock.h"
#include "libutil/io.h"

#define MINUTE (60 * OP_SECOND)
/* A longer block has fewer dictionaries to read, but takes longer to renew. */
#define BLOCK_TIME (360 * MINUTE)
#define THINNED_BLOCK_TIME (8 * BLOCK_TIME)

enum {
    BLOCK_LIMIT = 256, /* segments */
    HEAD_SIZE = OP_FRAME_HEADER_SIZE + 6 * sizeof(uint64_t),
    WITHOUT_THREAD = OP_WITHOUT_CPU | OP_WITHOUT_TID,
    FOR_CODE = WITHOUT_THREAD | OP_WITHOUT_PROCESS | OP_WITHOUT_COMPILATION
};

struct head {
    uint64_t edition, table;
    uint64_t checked_segment, checked_size; /* all up to this op_segment_hash() and byte */
};

static const char *const suffixes[OP_SUMMARY_FORMS] = {".optotals", ".opleaves", ".opstacks"};

/* A digest's writer never calls this; it only keeps the addresses that such a callback needs. */
static uint32_t add_nothing(void *context, uint32_t stack, uint64_t address)
{
    (void)context;
    (void)address;
    return stack;
}

const struct op_profile_visitor *op_summary_visitor(enum op_summary_form form)
{
    static const struct op_profile_visitor visitors[OP_SUMMARY_FORMS] = {
        {.omits = WITHOUT_THREAD | OP_WITHOUT_CODE, .step = MINUTE},
        {.omits = FOR_CODE, .step = OP_ONE_STEP, .leaves_only = true},
        {.omits = FOR_CODE,
         .step = OP_ONE_STEP,
         .inlined_frames = true,
         .add_inlined = add_nothing},
    };
    return &visitors[form];
}

enum op_summary_form op_summary_form_for(const struct op_profile_visitor *visitor,
                                         enum op_profile_detail detail)
{
    if (visitor->omits & OP_WITHOUT_CODE) {
        bool has_whole_minutes =
            visitor->step == OP_ONE_STEP ||
            (visitor->step % MINUTE == 0 && visitor->step_offset % MINUTE == 0);
        return has_whole_minutes && !(WITHOUT_THREAD & ~visitor->omits) ? OP_SUMMARY_OF_TOTALS
                                                                        : OP_SUMMARY_FORMS;
    }
    if ((FOR_CODE & ~visitor->omits) || detail != OP_KEEP_SYMBOLS ||
        visitor->frames != OP_FRAMES_ALL)
        return OP_SUMMARY_FORMS;
    return visitor->leaves_only && !visitor->inlined_frames && !visitor->add_inlined
               ? OP_SUMMARY_OF_LEAVES
               : OP_SUMMARY_OF_STACKS;
}

struct op_block op_block_at(const struct op_outline *outline, size_t index)
{
    struct op_block block = {&outline->segments.items[index], 1};
    uint64_t start = block.segments->span.first;
    bool thinned = block.segments->name.thinned;
    uint64_t length = thinned ? THINNED_BLOCK_TIME : BLOCK_TIME;
    for (; block.count < BLOCK_LIMIT && index + block.count < outline->segments.count;
         block.count++) {
        const struct op_outlined_segment *next = &block.segments[block.count];
        start = start ? start : next->span.first;
        if (next->name.thinned != thinned ||
            (next->span.last && next->span.first / length != start / length))
            break;
    }
    return block;
}

/* A summary is named after its last segment, since retention and thinning take the first. */
static struct op_derived_name name_at(const struct op_summary *summary, size_t place)
{
    return op_derived_name(&summary->block.segments[place].name, suffixes[summary->form]);
}

static const struct op_outlined_segment *end_of(const struct op_outline *outline)
{
    return outline->segments.items + outline->segments.count;
}

static bool read_head(const struct op_summary *summary, struct op_frame_file *file,
                      struct head *head)
{
    struct op_frame frame;
    if (op_frame_file_read(file, 0, OP_DERIVED_HEAD, &frame) ||
        op_cursor_u64(&frame.payload) != OP_DERIVED_VERSION ||
        op_cursor_u64(&frame.payload) != summary->form)
        return false;
    head->edition = op_cursor_u64(&frame.payload);
    head->table = op_cursor_u64(&frame.payload);
    head->checked_segment = op_cursor_u64(&frame.payload);
    head->checked_size = op_cursor_u64(&frame.payload);
    return !frame.payload.failed;
}

static int write_head(const struct op_summary *summary, int fd, struct head head)
{
    const uint64_t fields[] = {OP_DERIVED_VERSION, summary->form,        head.edition,
                               head.table,         head.checked_segment, head.checked_size};
    struct op_buffer payload = {0};
    for (size_t i = 0; i < OP_COUNT_OF(fields); i++)
        op_buffer_u64(&payload, fields[i]);
    int status = op_derived_overwrite(fd, 0, OP_DERIVED_HEAD, &payload);
    op_buffer_free(&payload);
    return status;
}

/* Says that all was checked, up to the first segment that may yet get or show more operations. */
static void mark_checked(const struct op_summary *summary, struct head *head)
{
    const struct op_outlined_segment *last = summary->block.segments;
    while (last + 1 < end_of(summary->outline) && last->identity && !last->failure)
        last++;
    head->checked_segment = op_segment_hash(&last->name);
    head->checked_size = last->failure ? 0 : last->size;
}

/* Returns the outline's end if no segment from the block on has that hash. */
static const struct op_outlined_segment *find_segment(const struct op_summary *summary,
                                                      uint64_t hash)
{
    const struct op_outlined_segment *segment = summary->block.segments;
    while (segment < end_of(summary->outline) && op_segment_hash(&segment->name) != hash)
        segment++;
    return segment;
}

static bool has_all_sources(const struct op_summary *summary, struct op_cursor sources)
{
    while (op_cursor_left(&sources)) {
        if (find_segment(summary, op_cursor_u64(&sources)) == end_of(summary->outline))
            return false;
    }
    return true;
}

static void read_table(struct op_summary *summary)
{
    struct op_cursor table = op_cursor_over(summary->table.data, summary->table.size);
    while (op_cursor_left(&table)) {
        uint64_t dictionary = op_cursor_uleb(&table);
        for (struct op_cursor volume = op_frame_block(&table); op_cursor_left(&volume);) {
            uint64_t identity = op_cursor_u64(&volume);
            struct op_summarized found = {dictionary, .cells = op_cursor_uleb(&volume)};
            found.footprint = op_cursor_uleb(&volume);
            found.is_left_out = !found.cells;
            struct op_cursor sources = op_frame_block(&volume);
            found.sources = (struct op_bytes){sources.next, op_cursor_left(&sources)};
            for (size_t i = 0; !volume.failed && i < summary->block.count; i++) {
                if (identity && summary->block.segments[i].identity == identity &&
                    has_all_sources(summary, sources))
                    summary->segments[i] = found;
            }
        }
    }
}

struct check {
    struct op_summary *summary;
    struct op_frame_file *file;
    struct op_footprint
        *footprints;           /* by place in the block; each loaded when it is first needed */
    OP_ARRAY(size_t) suspects; /* the places that the current later segment may concern */
    bool found_stale;
};

static void drop(struct check *check, size_t place)
{
    check->summary->segments[place] = (struct op_summarized){0};
    check->found_stale = true;
}

static int test_range(void *context, const struct op_stored_range *range)
{
    struct check *check = context;
    for (size_t i = 0; i < check->suspects.count; i++) {
        size_t place = check->suspects.items[i];
        if (op_footprint_is_changed_by(&check->footprints[place], range))
            drop(check, place);
    }
    return 0;
}

static int find_suspects(struct check *check, const struct op_outlined_segment *later)
{
    const struct op_summary *summary = check->summary;
    check->suspects.count = 0;
    for (size_t i = 0; i < summary->block.count && &summary->block.segments[i] < later; i++) {
        struct op_footprint *footprint = &check->footprints[i];
        struct op_frame frame;
        if (!summary->segments[i].cells)
            continue;
        int status = footprint->scopes.count
                         ? 0
                         : op_frame_file_read(check->file, summary->segments[i].footprint,
                                              OP_DERIVED_FOOTPRINT, &frame)
                               ?: op_footprint_load(footprint, frame.payload);
        if (status)
            drop(check, i);
        else if (op_footprint_is_within(footprint, later->reach) &&
                 OP_ARRAY_APPEND(&check->suspects, i))
            return -ENOMEM;
    }
    return 0;
}

/* Drops the segments that operations after the head's mark rename. Returns a negative errno, or
 * whether there were any. */
static int drop_stale(struct op_summary *summary, struct op_frame_file *file, struct head head)
{
    const struct op_outlined_segment *later = find_segment(summary, head.checked_segment);
    bool has_mark = later < end_of(summary->outline);
    uint64_t from = has_mark ? head.checked_size : 0;
    struct check check = {summary, file,
                          .footprints = calloc(summary->block.count, sizeof *check.footprints)};
    if (!check.footprints)
        return -ENOMEM;
    struct op_frame_file ranges = {0};
    int status = 0;
    for (later = has_mark ? later : summary->block.segments;
         !status && later < end_of(summary->outline); later++, from = 0) {
        if (!op_reach_has_frames(later->reach, from))
            continue;
        status = find_suspects(&check, later);
        if (!status && check.suspects.count)
            status =
                op_outline_visit_ranges(summary->outline, later, &ranges, from, test_range, &check);
    }
    for (size_t i = 0; i < summary->block.count; i++)
        op_footprint_free(&check.footprints[i]);
    free(check.footprints);
    OP_ARRAY_FREE(&check.suspects);
    op_frame_file_free(&ranges);
    return status ? status : check.found_stale;
}

static int load_from(struct op_summary *summary, struct op_frame_file *file)
{
    struct head head;
    struct op_frame frame;
    if (!read_head(summary, file, &head) ||
        op_frame_file_read(file, head.table, OP_DERIVED_TABLE, &frame))
        return 0;
    summary->edition = head.edition;
    op_buffer_put(&summary->table, frame.payload.next, op_cursor_left(&frame.payload));
    read_table(summary);
    if (summary->form == OP_SUMMARY_OF_TOTALS)
        return 0;
    int stale = drop_stale(summary, file, head);
    struct head checked = head;
    mark_checked(summary, &checked);
    if (!stale && summary->outline->writes_derived && memcmp(&checked, &head, sizeof head) != 0)
        write_head(summary, file->fd, checked);
    return OP_MIN(stale, 0);
}

int op_summary_load(struct op_summary *summary)
{
    op_summary_free(summary);
    size_t count = summary->block.count;
    if (!(summary->segments = calloc(count, sizeof *summary->segments)))
        return -ENOMEM;
    struct op_frame_file file = {.fd = -1};
    int access = summary->outline->writes_derived ? O_RDWR : O_RDONLY;
    for (size_t place = count; file.fd < 0 && place--;) {
        summary->name = name_at(summary, place);
        op_derived_open(summary->outline->folder, &summary->name, access, &file);
    }
    if (file.fd >= 0 && load_from(summary, &file))
        memset(summary->segments, 0, count * sizeof *summary->segments);
    op_close(&file.fd);
    op_frame_file_free(&file);
    return 0;
}

bool op_summary_open(const struct op_summary *summary, struct op_frame_file *file)
{
    struct head head;
    if (!op_derived_open(summary->outline->folder, &summary->name, O_RDONLY, file) &&
        !(read_head(summary, file, &head) && head.edition == summary->edition))
        op_close(&file->fd);
    return file->fd >= 0;
}

void op_summary_discard(const struct op_summary *summary)
{
    if (summary->outline->writes_derived)
        unlinkat(summary->outline->folder, summary->name.text, 0);
}

void op_summary_free(struct op_summary *summary)
{
    free(summary->segments);
    summary->segments = NULL;
    op_buffer_free(&summary->table);
}

int op_summary_start(struct op_summary_writer *writer, const struct op_summary *summary)
{
    *writer = (struct op_summary_writer){0};
    return op_derived_start(&writer->file, summary->outline->folder,
                            name_at(summary, summary->block.count - 1), HEAD_SIZE);
}

void op_summary_add(struct op_summary_writer *writer, const struct op_outlined_segment *segment,
                    const struct op_buffer *cells, const struct op_footprint *footprint)
{
    struct op_buffer *volume = &writer->volume, stored = {0};
    op_footprint_put(&stored, footprint);
    op_buffer_u64(volume, segment->identity);
    op_buffer_uleb(volume, cells ? op_derived_put(&writer->file, OP_DERIVED_CELLS, cells) : 0);
    op_buffer_uleb(volume, op_derived_put(&writer->file, OP_DERIVED_FOOTPRINT, &stored));
    op_buffer_uleb(volume, footprint->sources.count * sizeof(uint64_t));
    for (size_t i = 0; i < footprint->sources.count; i++)
        op_buffer_u64(volume, footprint->sources.items[i]);
    op_buffer_free(&stored);
}

void op_summary_add_dictionary(struct op_summary_writer *writer, const struct op_buffer *dictionary)
{
    op_buffer_uleb(&writer->table,
                   op_derived_put(&writer->file, OP_DERIVED_DICTIONARY, dictionary));
    op_frame_put_block(&writer->table, &writer->volume);
    op_buffer_clear(&writer->volume);
}

int op_summary_finish(struct op_summary_writer *writer, const struct op_summary *summary)
{
    struct head head = {.edition =
                            op_hash_pair(op_clock_read(CLOCK_REALTIME), (uint64_t)getpid(), 0),
                        .table = op_derived_put(&writer->file, OP_DERIVED_TABLE, &writer->table)};
    mark_checked(summary, &head);
    if (!writer->file.status)
        writer->file.status = write_head(summary, writer->file.fd, head);
    op_buffer_free(&writer->table);
    op_buffer_free(&writer->volume);
    int status = op_derived_finish(&writer->file);
    if (!status && strcmp(summary->name.text, writer->file.name.text) != 0)
        op_summary_discard(summary);
    return status;
}
