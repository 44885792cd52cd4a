#include "libsession/read/definitions.h"

#include <errno.h>

#include "libsession/read/catalog.h"

enum {
    /* The most events, labels or segments of an image. A frame with more is taken as damaged. */
    LIST_LIMIT = 4096
};

static void *entry_at(void *items_pointer, size_t *count, size_t *capacity, size_t size, size_t id)
{
    if (op_array_reserve(items_pointer, capacity, id + 1, size))
        return NULL;
    char *items;
    memcpy(&items, items_pointer, sizeof items);
    if (id >= *count) {
        memset(items + *count * size, 0, (id + 1 - *count) * size);
        *count = id + 1;
    }
    return items + id * size;
}

/* Grows a table with zeroes until it has this id, and yields the entry or NULL. */
#define ENTRY_AT(table, id)                                                                        \
    ((__typeof__((table).items))entry_at(&(table).items, &(table).count, &(table).capacity,        \
                                         sizeof *(table).items, id))

static void free_symbols(struct op_definitions *definitions)
{
    for (size_t i = 0; i < definitions->images.count; i++)
        op_symbols_free(&definitions->images.items[i].symbols);
}

int op_definitions_start(struct op_definitions *definitions)
{
    free_symbols(definitions);
    definitions->has_run = false;
    definitions->processes.count = definitions->threads.count = definitions->images.count = 0;
    definitions->mappings.count = definitions->locations.count = definitions->stacks.count = 0;
    definitions->process_mappings.count = definitions->process_ends.count = 0;
    definitions->notices.count = 0;
    op_table_clear(&definitions->containers);
    return ENTRY_AT(definitions->processes, 0) && ENTRY_AT(definitions->threads, 0) &&
                   ENTRY_AT(definitions->images, 0) && ENTRY_AT(definitions->mappings, 0) &&
                   ENTRY_AT(definitions->locations, 0) && ENTRY_AT(definitions->stacks, 0)
               ? 0
               : -ENOMEM;
}

void op_definitions_free(struct op_definitions *definitions)
{
    free_symbols(definitions);
    OP_ARRAY_FREE(&definitions->processes);
    OP_ARRAY_FREE(&definitions->threads);
    OP_ARRAY_FREE(&definitions->images);
    OP_ARRAY_FREE(&definitions->mappings);
    OP_ARRAY_FREE(&definitions->locations);
    OP_ARRAY_FREE(&definitions->stacks);
    OP_ARRAY_FREE(&definitions->process_mappings);
    OP_ARRAY_FREE(&definitions->process_ends);
    OP_ARRAY_FREE(&definitions->notices);
    op_table_free(&definitions->containers);
}

const char *op_read_text(struct op_profile *profile, struct op_cursor *in)
{
    return op_catalog_text(profile, op_cursor_string(in));
}

const char *op_read_optional_text(struct op_profile *profile, struct op_cursor *in)
{
    const char *text = op_cursor_string(in);
    return *text ? op_catalog_text(profile, text) : NULL;
}

static uint32_t read_u32(struct op_cursor *in)
{
    return (uint32_t)op_cursor_uleb(in);
}

static size_t read_count(struct op_cursor *in, size_t limit)
{
    uint64_t count = op_cursor_uleb(in);
    if (count <= limit)
        return count;
    op_cursor_fail(in);
    return 0;
}

/* Moves a list into the profile. */
static const void *keep_list(struct op_profile *profile, struct op_buffer *list)
{
    profile->index->failed |= list->failed;
    const void *kept = op_catalog_bytes(profile, list->data, list->size);
    op_buffer_free(list);
    return kept;
}

struct op_event_info op_read_event(struct op_profile *profile, struct op_cursor *in,
                                   uint32_t version)
{
    struct op_event_info event;
    event.name = op_read_text(profile, in);
    event.description = op_read_text(profile, in);
    event.unit = op_read_text(profile, in);
    event.period = op_cursor_uleb(in);
    event.frequency = op_cursor_uleb(in);
    event.unit_mask = op_cursor_uleb(in);
    op_frame_extension(in, version);
    return event;
}

struct op_run_info op_read_run(struct op_profile *profile, struct op_cursor *in, uint32_t version)
{
    struct op_run_info run = {0};
    struct op_buffer list = {0};
    run.host = op_read_text(profile, in);
    run.boot_id = op_read_text(profile, in);
    run.kernel_release = op_read_text(profile, in);
    run.architecture = op_read_text(profile, in);
    run.cpu_model = op_read_text(profile, in);
    run.cpu_mhz = read_u32(in);
    uint64_t flags = op_cursor_uleb(in);
    run.has_stacks = flags & 1;
    run.lacks_idle_time = (flags & 2) || version == 1;
    run.event_count = read_count(in, LIST_LIMIT);
    for (size_t i = 0; i < run.event_count; i++) {
        struct op_event_info event = op_read_event(profile, in, version);
        op_buffer_put(&list, &event, sizeof event);
    }
    run.events = keep_list(profile, &list);
    run.label_count = read_count(in, LIST_LIMIT);
    for (size_t i = 0; i < run.label_count; i++) {
        struct op_label label;
        label.key = op_read_text(profile, in);
        label.value = op_read_text(profile, in);
        op_buffer_put(&list, &label, sizeof label);
    }
    run.labels = keep_list(profile, &list);
    return run;
}

static void load_run(struct op_definitions *definitions, struct op_profile *profile,
                     struct op_cursor *in, uint32_t version)
{
    struct op_run_info run = op_read_run(profile, in, version);
    int64_t wall_offset = op_cursor_zigzag(in);
    if (!in->failed && !profile->index->failed) {
        definitions->run = run;
        definitions->wall_offset = wall_offset;
        definitions->has_run = true;
    }
}

static void read_process(struct op_profile *profile, struct op_cursor *in,
                         struct op_process_def *process)
{
    process->key.pid = read_u32(in);
    process->key.birth = op_cursor_uleb(in);
    process->app = op_read_text(profile, in);
    process->ancestor_count = (uint32_t)read_count(in, OP_ANCESTOR_LIMIT);
    for (uint32_t i = 0; i < process->ancestor_count; i++) {
        process->ancestors[i].pid = read_u32(in);
        process->ancestors[i].birth = op_cursor_uleb(in);
    }
}

/* Returns false if memory ran out. */
static bool load_entry(struct op_definitions *definitions, struct op_profile *profile,
                       enum op_section kind, uint32_t id, struct op_cursor *in)
{
    switch (kind) {
    case OP_SECTION_PROCESSES: {
        struct op_defined_process *process = ENTRY_AT(definitions->processes, id);
        if (process)
            read_process(profile, in, &process->def);
        return process;
    }
    case OP_SECTION_THREADS: {
        struct op_defined_thread *thread = ENTRY_AT(definitions->threads, id);
        if (!thread)
            return false;
        thread->process = read_u32(in);
        thread->tid = read_u32(in);
        thread->command = op_read_text(profile, in);
        thread->cgroup = op_read_text(profile, in);
        return true;
    }
    case OP_SECTION_IMAGES: {
        struct op_defined_image *image = ENTRY_AT(definitions->images, id);
        if (!image)
            return false;
        uint64_t type = op_cursor_uleb(in);
        /* Of a type from a later release, only the name can be shown. */
        image->type = type < OP_IMAGE_RANGE ? (enum op_image_type)type : OP_IMAGE_MARKER;
        image->path = op_read_text(profile, in);
        return true;
    }
    case OP_SECTION_MAPPINGS: {
        struct op_profile_mapping *mapping = ENTRY_AT(definitions->mappings, id);
        if (!mapping)
            return false;
        mapping->image = read_u32(in);
        mapping->start = op_cursor_uleb(in);
        mapping->end = mapping->start + op_cursor_uleb(in);
        mapping->offset = op_cursor_uleb(in);
        return true;
    }
    default: {
        struct op_defined_pair *pair = kind == OP_SECTION_PROCESS_ENDS
                                           ? OP_ARRAY_PUSH(&definitions->process_ends)
                                           : OP_ARRAY_PUSH(&definitions->process_mappings);
        if (!pair)
            return false;
        pair->process = read_u32(in);
        pair->value = op_cursor_uleb(in);
        return true;
    }
    }
}

/* ENTRY_AT with a fast path for the usual case, that the id is the next one and has room. */
#define NEXT_ENTRY(table, id)                                                                      \
    ((id) == (table).count && (id) < (table).capacity ? &(table).items[(table).count++]            \
                                                      : ENTRY_AT(table, id))

/* Locations and stacks are nearly all entries, so each has a loop of its own. */
static int load_locations(struct op_definitions *definitions, uint32_t id, struct op_cursor in)
{
    for (; op_cursor_left(&in) && id < OP_SEGMENT_ID_LIMIT; id++) {
        struct op_defined_location *location = NEXT_ENTRY(definitions->locations, id);
        if (!location)
            return -ENOMEM;
        location->mapping = (uint32_t)op_frame_number(&in);
        location->resolved = 0;
        location->distance = op_frame_number(&in);
    }
    return in.failed || op_cursor_left(&in) ? -EBADMSG : 0;
}

static int load_stacks(struct op_definitions *definitions, uint32_t id, struct op_cursor in)
{
    for (uint32_t location = 0; op_cursor_left(&in) && id < OP_SEGMENT_ID_LIMIT; id++) {
        uint64_t back = op_frame_number(&in);
        location += (uint32_t)op_frame_signed(&in);
        if (in.failed || back >= id)
            return -EBADMSG;
        struct op_defined_stack *stack = NEXT_ENTRY(definitions->stacks, id);
        if (!stack)
            return -ENOMEM;
        *stack = (struct op_defined_stack){back ? id - (uint32_t)back : 0, location};
    }
    return op_cursor_left(&in) ? -EBADMSG : 0;
}

static int load_section(struct op_definitions *definitions, struct op_profile *profile,
                        enum op_section kind, uint32_t id, struct op_cursor in, uint32_t version)
{
    if (definitions->without_code && (kind == OP_SECTION_LOCATIONS || kind == OP_SECTION_STACKS))
        return 0;
    if (kind == OP_SECTION_LOCATIONS)
        return load_locations(definitions, id, in);
    if (kind == OP_SECTION_STACKS)
        return load_stacks(definitions, id, in);
    for (; op_cursor_left(&in) && id < OP_SEGMENT_ID_LIMIT; id++) {
        if (!load_entry(definitions, profile, kind, id, &in))
            return -ENOMEM;
        op_frame_extension(&in, version);
    }
    return in.failed || op_cursor_left(&in) ? -EBADMSG : 0;
}

static void load_sections(struct op_definitions *definitions, struct op_profile *profile,
                          struct op_cursor *in, uint32_t version)
{
    while (op_cursor_left(in) && !profile->index->failed) {
        uint64_t kind = op_cursor_uleb(in), id = op_cursor_uleb(in);
        struct op_cursor section = op_frame_block(in);
        if (kind >= OP_SECTION_COUNT)
            continue;
        int status = id && id < OP_SEGMENT_ID_LIMIT
                         ? load_section(definitions, profile, (enum op_section)kind, (uint32_t)id,
                                        section, version)
                         : -EBADMSG;
        profile->index->failed |= status == -ENOMEM;
        if (status)
            op_cursor_fail(in);
    }
}

static void load_facts(struct op_profile *profile, struct op_cursor *in,
                       struct op_image_facts *facts)
{
    struct op_buffer list = {0};
    facts->build_id = op_read_optional_text(profile, in);
    facts->file_size = op_cursor_uleb(in);
    facts->modified = op_cursor_uleb(in);
    size_t count = read_count(in, LIST_LIMIT);
    for (size_t i = 0; i < count; i++) {
        struct op_image_segment segment;
        segment.offset = op_cursor_uleb(in);
        segment.size = op_cursor_uleb(in);
        segment.address = op_cursor_uleb(in);
        op_buffer_put(&list, &segment, sizeof segment);
    }
    facts->segments = keep_list(profile, &list);
    facts->segment_count = profile->index->failed ? 0 : count;
}

/* The names of symbols that still point into the frame, and are yet to move into the profile. */
struct pending_names {
    const char **items[OP_INTERN_BATCH];
    size_t count;
};

static void keep_names(struct op_profile *profile, struct pending_names *pending)
{
    if (op_intern_strings(&profile->index->strings, pending->items, pending->count))
        profile->index->failed = true;
    pending->count = 0;
}

static void load_symbol(struct op_profile *profile, struct op_cursor *in,
                        struct op_defined_image *image, struct pending_names *pending)
{
    bool list_moves = image->symbols.list.count == image->symbols.list.capacity;
    if (list_moves || pending->count == OP_INTERN_BATCH)
        keep_names(profile, pending);
    struct op_defined_symbol *added = OP_ARRAY_PUSH(&image->symbols.list);
    if (!added) {
        profile->index->failed = true;
        return;
    }
    struct op_symbol_def *symbol = &added->def;
    symbol->offset = op_cursor_uleb(in);
    symbol->size = op_cursor_uleb(in);
    symbol->entry = symbol->offset - op_cursor_uleb(in);
    const char *name = op_cursor_string(in);
    symbol->name = *name ? name : NULL;
    if (*name)
        pending->items[pending->count++] = &symbol->name;
    symbol->file = op_read_optional_text(profile, in);
    symbol->line = read_u32(in);
}

static void load_container(struct op_definitions *definitions, struct op_profile *profile,
                           struct op_cursor *in)
{
    const char *cgroup = op_read_text(profile, in), *name = op_read_text(profile, in);
    if (op_table_put(&definitions->containers, (uintptr_t)cgroup, 0, (uintptr_t)name))
        profile->index->failed = true;
}

static void load_notice(struct op_definitions *definitions, struct op_profile *profile,
                        struct op_cursor *in)
{
    struct op_defined_notice notice = {.pid = read_u32(in)};
    notice.text = op_read_text(profile, in);
    profile->index->failed |= OP_ARRAY_APPEND(&definitions->notices, notice) != 0;
}

static void load_names(struct op_definitions *definitions, struct op_profile *profile,
                       struct op_cursor *in)
{
    struct pending_names pending = {0};
    while (op_cursor_left(in)) {
        uint64_t kind = op_cursor_uleb(in), id = op_cursor_uleb(in);
        struct op_cursor record = op_frame_block(in);
        struct op_defined_image *image = OP_DEFINED(definitions->images, id);
        bool has_code = !definitions->without_code && image->path && image->type != OP_IMAGE_MARKER;
        if (has_code && kind == OP_NAMES_IMAGE)
            load_facts(profile, &record, &image->facts);
        if (has_code && kind == OP_NAMES_SYMBOL)
            load_symbol(profile, &record, image, &pending);
        if (has_code && kind == OP_NAMES_SAME_FILE)
            image->same_file = read_u32(&record);
        if (kind == OP_NAMES_CONTAINER)
            load_container(definitions, profile, &record);
        if (kind == OP_NAMES_NOTICE)
            load_notice(definitions, profile, &record);
        if (record.failed)
            op_cursor_fail(in);
    }
    keep_names(profile, &pending);
}

int op_definitions_load(struct op_definitions *definitions, struct op_profile *profile,
                        const struct op_frame *frame)
{
    struct op_cursor in = frame->payload;
    if (frame->type == OP_FRAME_RUN)
        load_run(definitions, profile, &in, frame->version);
    else if (frame->type == OP_FRAME_DEFINITIONS)
        load_sections(definitions, profile, &in, frame->version);
    else if (frame->type == OP_FRAME_NAMES)
        load_names(definitions, profile, &in);
    return profile->index->failed ? -ENOMEM : in.failed ? -EBADMSG : 0;
}

/* A process that is sampled during its exec is defined twice, first without its program. */
static void find_program(struct op_definitions *definitions, size_t id)
{
    struct op_defined_process *processes = definitions->processes.items;
    struct op_process_def *early = &processes[id].def;
    for (size_t i = id + 1;
         i < OP_MIN(id + LIST_LIMIT, definitions->processes.count) && !*early->app; i++) {
        const struct op_process_def *later = &processes[i].def;
        if (later->app && later->key.pid == early->key.pid && later->key.birth == early->key.birth)
            early->app = later->app;
    }
}

void op_definitions_finish(struct op_definitions *definitions)
{
    for (size_t i = 0; i < definitions->processes.count; i++) {
        if (definitions->processes.items[i].def.app)
            find_program(definitions, i);
    }
    for (size_t i = 0; i < definitions->process_ends.count; i++) {
        const struct op_defined_pair *end = &definitions->process_ends.items[i];
        OP_DEFINED(definitions->processes, end->process)->end = end->value;
    }
}
