/*
 * A name may arrive in any later segment, but loading them all would make a report cost what is
 * stored. There are only two ways for a later operation to matter. It is dated back to before the
 * segment's end: the reaches show where those are, and they are loaded at once. Or it is the first
 * to name an address that had no name: those are looked for only when a sample misses, in the
 * segments whose reach has that address, and only the first add at each address is kept.
 */
#include "libsession/read/segment_ranges.h"

#include "libsession/read/catalog.h"
#include "libutil/sort.h"

enum {
    GRAIN = 16 /* bytes; a footprint rounds addresses to this, at which functions usually begin */
};

/* An entry of a later segment's reach, whose operations come after the end of this segment. */
struct op_candidate {
    const struct op_outlined_segment *segment; /* NULL once it has been read */
    struct op_reach_entry entry;
    struct op_span hull;
};

static int add_scope(struct op_segment_ranges *ranges, enum op_range_scope kind,
                     struct op_process_key process)
{
    return OP_ARRAY_APPEND(&ranges->footprint.scopes, op_scope_id(ranges->boot, kind, process));
}

static int find_scopes(struct op_segment_ranges *ranges, const struct op_definitions *definitions)
{
    struct op_process_key none = {0};
    int status =
        add_scope(ranges, OP_SCOPE_GLOBAL, none) ?: add_scope(ranges, OP_SCOPE_KERNEL, none);
    for (size_t i = 0; !status && i < definitions->processes.count; i++) {
        const struct op_process_def *process = &definitions->processes.items[i].def;
        status = add_scope(ranges, OP_SCOPE_PROCESS, process->key);
        for (uint32_t j = 0; !status && j < process->ancestor_count; j++)
            status = add_scope(ranges, OP_SCOPE_PROCESS, process->ancestors[j]);
    }
    return status ? status : OP_SORT_BY_ADDRESS(&ranges->footprint.scopes);
}

static int add_grain(struct op_spans *spans, uint64_t address)
{
    return op_spans_add(spans, address / GRAIN * GRAIN, address / GRAIN * GRAIN + (GRAIN - 1));
}

static int find_addresses(struct op_segment_ranges *ranges,
                          const struct op_definitions *definitions)
{
    struct op_footprint *footprint = &ranges->footprint;
    for (size_t i = 1; i < definitions->mappings.count; i++) {
        const struct op_profile_mapping *mapping = &definitions->mappings.items[i];
        const struct op_defined_image *image = OP_DEFINED(definitions->images, mapping->image);
        if (image->path && (image->type == OP_IMAGE_FILE || image->type == OP_IMAGE_VDSO) &&
            mapping->start < mapping->end &&
            op_spans_add(&footprint->files, mapping->start, mapping->end - 1))
            return -ENOMEM;
    }
    for (size_t i = 1; i < definitions->locations.count; i++) {
        const struct op_defined_location *location = &definitions->locations.items[i];
        const struct op_profile_mapping *mapping =
            OP_DEFINED(definitions->mappings, location->mapping % OP_SEGMENT_ID_LIMIT);
        enum op_image_type type = OP_DEFINED(definitions->images, mapping->image)->type;
        if ((type == OP_IMAGE_ANON || type == OP_IMAGE_KERNEL_ANON) &&
            OP_ARRAY_APPEND(&ranges->addresses, mapping->start + location->distance))
            return -ENOMEM;
    }
    int status = op_spans_sort(&footprint->files) ?: OP_SORT_BY_ADDRESS(&ranges->addresses);
    for (size_t i = 0; !status && i < ranges->addresses.count; i++)
        status = add_grain(&footprint->anonymous, ranges->addresses.items[i]);
    return status;
}

static void forget_segment(struct op_segment_ranges *ranges)
{
    op_history_destroy(ranges->history);
    ranges->history = NULL;
    op_footprint_free(&ranges->footprint);
    ranges->addresses.count = ranges->candidates.count = 0;
    op_table_free(&ranges->first_adds);
    op_table_free(&ranges->asked);
    ranges->failure = 0;
}

int op_segment_ranges_start(struct op_segment_ranges *ranges,
                            const struct op_outlined_segment *segment,
                            const struct op_definitions *definitions)
{
    forget_segment(ranges);
    ranges->later = segment;
    if (!definitions->has_run || definitions->without_code)
        return 0;
    ranges->boot = op_boot_hash(definitions->run.boot_id);
    ranges->start = segment->span.first - (uint64_t)definitions->wall_offset;
    ranges->end = ranges->footprint.horizon =
        segment->span.last - (uint64_t)definitions->wall_offset;
    ranges->history = op_history_create(&ranges->profile->index->strings);
    return ranges->history ? find_scopes(ranges, definitions) ?: find_addresses(ranges, definitions)
                           : -ENOMEM;
}

static struct op_stored_range trimmed(const struct op_segment_ranges *ranges,
                                      const struct op_stored_range *range)
{
    struct op_stored_range copy = *range;
    if (ranges->without_machine_code)
        copy.details.code.size = 0;
    return copy;
}

static int make_known(struct op_segment_ranges *ranges, const struct op_stored_range *range)
{
    return op_table_put(&ranges->footprint.known, op_range_hash(range), 0, 1);
}

int op_segment_ranges_add(struct op_segment_ranges *ranges, const struct op_frame *frame)
{
    struct op_range_parser parser = op_range_parser_start(frame);
    while (ranges->history && op_range_parser_next(&parser)) {
        if (!op_footprint_touches(&ranges->footprint, &parser.range))
            continue;
        /* An old operation that is not stored as a repeat is likely to be in later segments too. */
        bool recurs = frame->type == OP_FRAME_RANGES && parser.range.op.order.time < ranges->start;
        if (op_history_add(ranges->history, trimmed(ranges, &parser.range)) ||
            (recurs && make_known(ranges, &parser.range)))
            return -ENOMEM;
    }
    return parser.in.failed ? -EBADMSG : 0;
}

static int note_source(struct op_segment_ranges *ranges)
{
    struct op_footprint *footprint = &ranges->footprint;
    uint64_t source = op_segment_hash(&ranges->later->name);
    size_t count = footprint->sources.count;
    return count && footprint->sources.items[count - 1] == source
               ? 0
               : OP_ARRAY_APPEND(&footprint->sources, source);
}

static int take_if_it_matters(void *context, const struct op_stored_range *range)
{
    struct op_segment_ranges *ranges = context;
    if (!op_footprint_is_changed_by(&ranges->footprint, range))
        return 0;
    return op_history_add(ranges->history, trimmed(ranges, range))
               ?: make_known(ranges, range) ?: note_source(ranges);
}

static int take_if_first(void *context, const struct op_stored_range *range)
{
    struct op_segment_ranges *ranges = context;
    const struct op_history_op *op = &range->op;
    if (!op->size || op->order.time <= ranges->end ||
        !op_footprint_has_scope(&ranges->footprint, range->scope))
        return 0;
    struct op_history_op *kept = NULL;
    for (size_t rank = OP_COUNT_UP_TO(&ranges->addresses, op->end - 1);
         rank && ranges->addresses.items[rank - 1] >= op->start; rank--) {
        uint64_t address = ranges->addresses.items[rank - 1];
        const struct op_history_op *first =
            op_table_get_pointer(&ranges->first_adds, range->scope, address);
        if (first && op_range_order_compare(&first->order, &op->order) <= 0)
            continue;
        if ((!kept && !(kept = op_history_keep(ranges->history, trimmed(ranges, range)))) ||
            op_table_put(&ranges->first_adds, range->scope, address, (uintptr_t)kept))
            return -ENOMEM;
    }
    return kept ? note_source(ranges) : 0;
}

static void read_later(struct op_segment_ranges *ranges, const struct op_outlined_segment *later,
                       int (*take)(void *context, const struct op_stored_range *range))
{
    if (ranges->failure)
        return;
    ranges->later = later;
    ranges->failure =
        op_outline_visit_ranges(ranges->outline, later, &ranges->file, 0, take, ranges);
}

static void look_for_first_add(struct op_segment_ranges *ranges, uint64_t scope, uint64_t address)
{
    struct op_span wanted = {address, address};
    struct op_candidate *candidates = ranges->candidates.items;
    for (size_t i = 0; i < ranges->candidates.count; i++) {
        const struct op_outlined_segment *later = candidates[i].segment;
        if (!later || candidates[i].entry.scope != scope || address < candidates[i].hull.first ||
            address > candidates[i].hull.last)
            continue;
        const struct op_history_op *first =
            op_table_get_pointer(&ranges->first_adds, scope, address);
        if ((first && first->order.time < candidates[i].entry.earliest) ||
            !op_reach_overlaps(&candidates[i].entry, &(struct op_spans){&wanted, 1, 1}))
            continue;
        read_later(ranges, later, take_if_first);
        for (size_t j = 0; j < ranges->candidates.count; j++) {
            if (candidates[j].segment == later)
                candidates[j].segment = NULL;
        }
    }
}

static struct op_history_op *first_later_add(void *context, enum op_range_scope kind,
                                             struct op_process_key process, uint64_t address)
{
    struct op_segment_ranges *ranges = context;
    uint64_t scope = op_scope_id(ranges->boot, kind, process);
    bool is_new = !op_table_get(&ranges->asked, scope, address);
    if (is_new)
        look_for_first_add(ranges, scope, address);
    struct op_history_op *first = op_table_get_pointer(&ranges->first_adds, scope, address);
    if (first)
        ranges->footprint.horizon = OP_MAX(ranges->footprint.horizon, first->order.time);
    if (is_new && (op_table_put(&ranges->asked, scope, address, 1) ||
                   (!first && add_grain(&ranges->footprint.missed, address))))
        ranges->failure = -ENOMEM;
    return first;
}

static int add_candidates(struct op_segment_ranges *ranges, const struct op_outlined_segment *later,
                          struct op_table *naming_scopes)
{
    struct op_cursor entries = op_reach_entries(later->reach);
    for (struct op_candidate added = {.segment = later}; op_reach_next(&entries, &added.entry);) {
        if (!op_footprint_has_scope(&ranges->footprint, added.entry.scope))
            continue;
        struct op_cursor spans = added.entry.spans;
        added.hull = (struct op_span){UINT64_MAX, 0};
        for (struct op_span span = {0}; op_spans_next(&spans, &span);)
            added.hull = (struct op_span){OP_MIN(added.hull.first, span.first), span.last};
        if (OP_ARRAY_APPEND(&ranges->candidates, added) ||
            (added.entry.names_earlier && op_table_put(naming_scopes, added.entry.scope, 0, 1)))
            return -ENOMEM;
    }
    return 0;
}

int op_segment_ranges_seal(struct op_segment_ranges *ranges,
                           const struct op_outlined_segment *segment)
{
    if (!ranges->history)
        return 0;
    const struct op_outline *outline = ranges->outline;
    const struct op_outlined_segment *end = outline->segments.items + outline->segments.count;
    struct op_table naming_scopes = {0};
    for (const struct op_outlined_segment *later = segment + 1; later < end; later++) {
        if (op_footprint_is_within(&ranges->footprint, later->reach))
            read_later(ranges, later, take_if_it_matters);
        if (!ranges->failure)
            ranges->failure = add_candidates(ranges, later, &naming_scopes);
    }
    /* An exact add names no earlier sample. It matters only if it comes before one that would. */
    size_t kept = 0;
    for (size_t i = 0; i < ranges->candidates.count; i++) {
        if (op_table_get(&naming_scopes, ranges->candidates.items[i].entry.scope, 0))
            ranges->candidates.items[kept++] = ranges->candidates.items[i];
    }
    ranges->candidates.count = kept;
    op_table_free(&naming_scopes);
    if (op_history_seal(ranges->history,
                        (struct op_history_sequel){ranges->end, first_later_add, ranges}))
        ranges->failure = -ENOMEM;
    return ranges->failure;
}

int op_segment_ranges_finish(struct op_segment_ranges *ranges)
{
    return ranges->failure ? ranges->failure : op_spans_sort(&ranges->footprint.missed);
}

void op_segment_ranges_free(struct op_segment_ranges *ranges)
{
    forget_segment(ranges);
    OP_ARRAY_FREE(&ranges->addresses);
    OP_ARRAY_FREE(&ranges->candidates);
    op_frame_file_free(&ranges->file);
}
