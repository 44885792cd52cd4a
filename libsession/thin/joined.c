/*
 * Once samples are merged by the minute, definitions are most of a segment, and each segment has
 * nearly the same ones. That is why thinning joins segments.
 *
 * A count is stored as the step from the previous stack's id. So the stacks that are sampled get
 * consecutive ids, process by process and the hottest first, which makes most steps tiny.
 */
#include "libsession/thin/joined.h"

#include <xxhash.h>

#include "libsession/read/stored_range.h"
#include "libutil/sort.h"

enum key_kind {
    KEY_PROCESS,
    KEY_THREAD,
    KEY_IMAGE,
    KEY_SAME_FILE,
    KEY_MAPPING,
    KEY_FUNCTION,
    KEY_NOTICE,
};

enum {
    NAME_BYTES = 128, /* a guess at what a name or key takes in memory */
    AS_REPEAT = 1,
    AS_ORIGINAL = 2,
};

/* Returns the place of a key's id, which is 0 at first and moves at the next call; or NULL. */
static uint32_t *find_id(struct op_joined *joined, const uint64_t *key, size_t size)
{
    int64_t index = op_intern_id(&joined->keys, key, size);
    if (index >= 0 && ((size_t)index < joined->ids.count || OP_ARRAY_PUSH(&joined->ids)))
        return &joined->ids.items[index];
    joined->failed = true;
    return NULL;
}

/* A text is part of a key by its address. */
#define FIND_ID(joined, ...)                                                                       \
    find_id(joined, (const uint64_t[]){__VA_ARGS__}, sizeof((const uint64_t[]){__VA_ARGS__}))

static uint32_t join_process(struct op_joined *joined, const struct op_defined_process *process)
{
    const struct op_process_def *def = &process->def;
    uint64_t key[5 + 2 * OP_ANCESTOR_LIMIT] = {KEY_PROCESS, def->key.pid, def->key.birth,
                                               (uintptr_t)def->app, process->end};
    for (uint32_t i = 0; i < def->ancestor_count; i++) {
        key[5 + 2 * i] = def->ancestors[i].pid;
        key[6 + 2 * i] = def->ancestors[i].birth;
    }
    uint32_t *id = find_id(joined, key, sizeof key);
    if (id && !*id) {
        *id = op_encoder_process(joined->encoder, def);
        if (process->end)
            op_encoder_process_end(joined->encoder, *id, process->end);
    }
    return id ? *id : 0;
}

static uint32_t *find_thread(struct op_joined *joined, const struct op_joined_thread *thread,
                             uint32_t tid)
{
    return FIND_ID(joined, KEY_THREAD, thread->process, tid, (uintptr_t)thread->command,
                   (uintptr_t)thread->cgroup);
}

static uint32_t define_thread(struct op_joined *joined, struct op_joined_thread thread,
                              uint32_t tid)
{
    uint32_t *id = find_thread(joined, &thread, tid);
    if (id && !*id && !OP_ARRAY_APPEND(&joined->known_threads, thread))
        *id =
            op_encoder_thread(joined->encoder, thread.process, tid, thread.command, thread.cgroup);
    joined->failed |= !id || !*id;
    return id ? *id : 0;
}

static uint32_t join_thread(struct op_joined *joined, const struct op_defined_thread *defined)
{
    struct op_joined_thread thread = {joined->processes.items[defined->process],
                                      .command = defined->command, .cgroup = defined->cgroup};
    const uint32_t *pool = find_thread(joined, &thread, 0);
    thread.pool = pool ? (uint32_t)(pool - joined->ids.items) : 0;
    return define_thread(joined, thread, defined->tid);
}

uint32_t op_joined_merged_thread(struct op_joined *joined, uint32_t thread)
{
    struct op_joined_thread member = joined->known_threads.items[thread - 1];
    uint32_t id = joined->ids.items[member.pool];
    return id ? id : define_thread(joined, member, 0);
}

static bool has_numbered_functions(const struct op_defined_image *image)
{
    return image->type == OP_IMAGE_RUNTIME_INTERPRETED || image->type == OP_IMAGE_RUNTIME_COMPILED;
}

static uint64_t hash_symbol(const struct op_symbol_def *symbol)
{
    const uint64_t fields[] = {symbol->size, symbol->entry, (uintptr_t)symbol->name,
                               (uintptr_t)symbol->file, symbol->line};
    return XXH3_64bits(fields, sizeof fields) | 1;
}

/* Two files may have the same path and facts, and still differ. */
static bool has_other_symbols(const struct op_joined *joined, uint32_t id,
                              const struct op_defined_image *image)
{
    for (size_t i = 0; i < image->symbols.list.count; i++) {
        const struct op_symbol_def *symbol = &image->symbols.list.items[i].def;
        uint64_t known = op_table_get(&joined->symbols, id, symbol->offset);
        if (known && known != hash_symbol(symbol))
            return true;
    }
    return false;
}

static uint32_t join_image(struct op_joined *joined, const struct op_defined_image *image)
{
    const struct op_image_facts *facts = &image->facts;
    struct op_buffer *names = op_encoder_names(joined->encoder);
    uint32_t *id =
        FIND_ID(joined, KEY_IMAGE, image->type, (uintptr_t)image->path, (uintptr_t)facts->build_id,
                facts->file_size, facts->modified, (uintptr_t)facts->segments);
    if (!id)
        return 0;
    if (!*id || has_other_symbols(joined, *id, image)) {
        *id = op_encoder_image(joined->encoder, image->type, image->path);
        if (facts->segments)
            op_names_image(names, *id, facts);
    }
    for (size_t i = 0; !has_numbered_functions(image) && i < image->symbols.list.count; i++) {
        const struct op_symbol_def *symbol = &image->symbols.list.items[i].def;
        uint64_t hash = hash_symbol(symbol);
        if (op_table_get(&joined->symbols, *id, symbol->offset) == hash)
            continue;
        joined->failed |= op_table_put(&joined->symbols, *id, symbol->offset, hash) != 0;
        op_names_symbol(names, *id, symbol);
    }
    return *id;
}

static uint32_t join_same_file(struct op_joined *joined, const struct op_defined_image *image,
                               uint32_t holder)
{
    uint32_t *id = FIND_ID(joined, KEY_SAME_FILE, image->type, (uintptr_t)image->path, holder);
    if (id && !*id) {
        *id = op_encoder_image(joined->encoder, image->type, image->path);
        op_names_same_file(op_encoder_names(joined->encoder), *id, holder);
    }
    return id ? *id : 0;
}

static void join_images(struct op_joined *joined, const struct op_definitions *all)
{
    const struct op_defined_image *images = all->images.items;
    uint32_t *ids = joined->images.items;
    for (size_t i = 1; i < all->images.count; i++) {
        if (!images[i].same_file)
            ids[i] = join_image(joined, &images[i]);
    }
    for (size_t i = 1; i < all->images.count; i++) {
        uint32_t holder = images[i].same_file;
        if (holder)
            ids[i] = join_same_file(joined, &images[i],
                                    images[holder].same_file ? join_image(joined, &images[holder])
                                                             : ids[holder]);
    }
}

static uint32_t join_mapping(struct op_joined *joined, const struct op_definitions *all,
                             struct op_profile_mapping mapping)
{
    uint32_t image = joined->images.items[mapping.image];
    if (has_numbered_functions(&all->images.items[mapping.image]))
        mapping = (struct op_profile_mapping){.end = UINT64_MAX};
    uint32_t *id = FIND_ID(joined, KEY_MAPPING, image, mapping.start, mapping.end, mapping.offset);
    if (id && !*id)
        *id =
            op_encoder_mapping(joined->encoder, image, mapping.start, mapping.end, mapping.offset);
    return id ? *id : 0;
}

/* Each segment numbers a runtime's functions anew. Number 0 is left without a name. */
static uint64_t join_function(struct op_joined *joined, struct op_defined_image *image,
                              uint32_t image_id, uint64_t offset)
{
    const struct op_defined_symbol *found =
        op_symbols_find(&image->symbols, offset, &joined->failed);
    const struct op_symbol_def *def = found ? &found->def : NULL;
    uint32_t *number = def ? FIND_ID(joined, KEY_FUNCTION, image_id, (uintptr_t)def->name,
                                     (uintptr_t)def->file, def->line)
                           : NULL;
    if (number && !*number)
        op_names_function(op_encoder_names(joined->encoder), image_id,
                          *number = ++joined->functions, def->name, def->file, def->line);
    return op_function_address(number ? *number : 0, (uint32_t)(offset % OP_LINE_LIMIT));
}

static struct op_joined_location join_location(struct op_joined *joined, struct op_definitions *all,
                                               const struct op_defined_location *location)
{
    uint32_t id = location->mapping % OP_SEGMENT_ID_LIMIT, marks = location->mapping - id;
    const struct op_profile_mapping *mapping = &all->mappings.items[id];
    struct op_defined_image *image = &all->images.items[mapping->image];
    struct op_joined_location result = {.address = mapping->start + location->distance,
                                        .mapping = joined->mappings.items[id] | marks,
                                        .may_be_generated = image->type <= OP_IMAGE_KERNEL_ANON &&
                                                            image->type != OP_IMAGE_KERNEL};
    if (has_numbered_functions(image))
        result.address = join_function(joined, image, joined->images.items[mapping->image],
                                       mapping->offset + location->distance);
    return result;
}

static void join_stack(struct op_joined *joined, const struct op_definitions *all, uint32_t id)
{
    const struct op_defined_stack *stack = &all->stacks.items[id];
    const struct op_joined_location *location = &joined->locations.items[stack->location];
    bool is_new;
    joined->stacks.items[id] =
        op_encoder_stack(joined->encoder, joined->stacks.items[stack->caller], location->mapping,
                         location->address, &is_new);
    joined->failed |= !joined->stacks.items[id];
}

struct ranked_stack {
    uint64_t rank, id;
};

static void join_stacks(struct op_joined *joined, const struct op_thin_source *source)
{
    const struct op_definitions *all = &source->definitions;
    OP_ARRAY(struct ranked_stack) leaves = {0};
    /* Until a caller has its id, its place in the table only marks it as one. */
    uint32_t *is_caller = joined->stacks.items;
    for (size_t id = 1; id < all->stacks.count; id++)
        is_caller[all->stacks.items[id].caller] = true;
    is_caller[0] = 0;
    for (uint32_t id = 1; !joined->failed && id < all->stacks.count; id++) {
        struct op_stack_use use = source->uses.items[id];
        if (is_caller[id])
            join_stack(joined, all, id);
        else if (use.samples)
            joined->failed |=
                OP_ARRAY_APPEND(&leaves, (struct ranked_stack){(uint64_t)use.process << 32 |
                                                                   (UINT32_MAX - use.samples),
                                                               id}) != 0;
    }
    joined->failed |= leaves.count && OP_SORT_BY_ADDRESS(&leaves);
    for (size_t i = 0; !joined->failed && i < leaves.count; i++)
        join_stack(joined, all, (uint32_t)leaves.items[i].id);
    OP_ARRAY_FREE(&leaves);
}

static void join_process_mappings(struct op_joined *joined, const struct op_definitions *all)
{
    for (size_t i = 0; i < all->process_mappings.count; i++) {
        uint32_t process = joined->processes.items[all->process_mappings.items[i].process];
        uint32_t mapping = joined->mappings.items[all->process_mappings.items[i].value];
        uint64_t source = op_table_get(&joined->process_mappings, process, mapping);
        if (source && source != joined->sources)
            continue;
        joined->failed |=
            op_table_put(&joined->process_mappings, process, mapping, joined->sources) != 0;
        op_encoder_process_mapping(joined->encoder, process, mapping);
    }
}

bool op_joined_agrees_with(const struct op_joined *joined, const struct op_thin_source *source)
{
    size_t position = 0;
    for (const struct op_table_entry *container;
         (container = op_table_next(&source->definitions.containers, &position));) {
        uint64_t known = op_table_get(&joined->containers, container->a, 0);
        if (known && known != container->value)
            return false;
    }
    return true;
}

void op_joined_notice(struct op_joined *joined, uint32_t pid, const char *text)
{
    uint32_t *seen = FIND_ID(joined, KEY_NOTICE, pid, (uintptr_t)text);
    if (seen && !*seen)
        op_names_notice(op_encoder_names(joined->encoder), pid, text);
    if (seen)
        *seen = true;
}

static void join_containers_and_notices(struct op_joined *joined, const struct op_definitions *all)
{
    struct op_buffer *names = op_encoder_names(joined->encoder);
    size_t position = 0;
    for (const struct op_table_entry *container;
         (container = op_table_next(&all->containers, &position));) {
        if (op_table_get(&joined->containers, container->a, 0))
            continue;
        joined->failed |= op_table_put(&joined->containers, container->a, 0, container->value) != 0;
        op_names_container(names, (const char *)(uintptr_t)container->a,
                           (const char *)(uintptr_t)container->value);
    }
    for (size_t i = 0; i < all->notices.count; i++)
        op_joined_notice(joined, all->notices.items[i].pid, all->notices.items[i].text);
}

static XXH128_hash_t hash_operation(struct op_joined *joined, const struct op_stored_range *range)
{
    const struct op_history_op *op = &range->op;
    const uint64_t fields[] = {
        range->scope, op->order.time, op->order.serial, op->start,      op->end,
        op->origin,   op->size,       op->label.flags,  op->label.line, range->details.lines.size};
    struct op_buffer *bytes = &joined->scratch;
    op_buffer_clear(bytes);
    op_buffer_put(bytes, fields, sizeof fields);
    op_buffer_string(bytes, op->label.name);
    op_buffer_string(bytes, op->label.image);
    op_buffer_string(bytes, op->label.file);
    op_buffer_put(bytes, range->details.lines.data, range->details.lines.size);
    op_buffer_put(bytes, range->details.code.data, range->details.code.size);
    joined->failed |= bytes->failed;
    return XXH3_128bits(bytes->data, bytes->size);
}

/* An original may name the samples of earlier segments, so a repeat cannot stand for it. */
static void join_operations(struct op_joined *joined, struct op_thin_source *source,
                            struct op_frame frame)
{
    if (op_frame_unpack(&frame, source->zstd, &source->plain)) {
        joined->failed = true;
        return;
    }
    uint64_t form = frame.type == OP_FRAME_REPEATS ? AS_REPEAT : AS_ORIGINAL;
    for (struct op_range_parser parser = op_range_parser_start(&frame);
         op_range_parser_next(&parser);) {
        const struct op_stored_range *range = &parser.range;
        XXH128_hash_t hash = hash_operation(joined, range);
        if (op_table_get(&joined->operations, hash.low64, hash.high64) >= form)
            continue;
        joined->failed |= op_table_put(&joined->operations, hash.low64, hash.high64, form) != 0;
        struct op_range_op op = {.verb = range->op.size ? OP_RANGE_ADD : OP_RANGE_REMOVE,
                                 .scope = range->kind,
                                 .repeated = form == AS_REPEAT,
                                 .time = range->op.order.time,
                                 .start = range->op.start,
                                 .end = range->op.end,
                                 .label = range->op.label,
                                 .details = range->details};
        op_encoder_range(joined->encoder, &op, range->process, range->op.order.serial,
                         range->op.origin, range->op.size);
    }
}

static bool clear_ids(struct op_joined_ids *ids, size_t count)
{
    return !OP_ARRAY_RESERVE(ids, count) && memset(ids->items, 0, count * sizeof *ids->items);
}

int op_joined_add(struct op_joined *joined, struct op_thin_source *source)
{
    struct op_definitions *all = &source->definitions;
    if (!clear_ids(&joined->processes, all->processes.count) ||
        !clear_ids(&joined->threads, all->threads.count) ||
        !clear_ids(&joined->images, all->images.count) ||
        !clear_ids(&joined->mappings, all->mappings.count) ||
        !clear_ids(&joined->stacks, all->stacks.count) ||
        OP_ARRAY_RESERVE(&joined->locations, all->locations.count))
        return -ENOMEM;
    joined->sources++;
    for (size_t i = 1; i < all->processes.count; i++)
        joined->processes.items[i] = join_process(joined, &all->processes.items[i]);
    for (size_t i = 1; i < all->threads.count; i++)
        joined->threads.items[i] = join_thread(joined, &all->threads.items[i]);
    join_images(joined, all);
    for (size_t i = 1; i < all->mappings.count; i++)
        joined->mappings.items[i] = join_mapping(joined, all, all->mappings.items[i]);
    for (size_t i = 1; i < all->locations.count; i++)
        joined->locations.items[i] = join_location(joined, all, &all->locations.items[i]);
    join_stacks(joined, source);
    join_process_mappings(joined, all);
    join_containers_and_notices(joined, all);
    for (size_t i = 0; i < source->operations.count; i++)
        join_operations(joined, source, source->operations.items[i]);
    return joined->failed ? -ENOMEM : 0;
}

size_t op_joined_bytes(const struct op_joined *joined)
{
    return op_encoder_table_bytes(joined->encoder) +
           (joined->ids.count + joined->symbols.count) * NAME_BYTES +
           (joined->operations.capacity + joined->process_mappings.capacity) *
               sizeof(struct op_table_entry);
}

void op_joined_free(struct op_joined *joined)
{
    struct op_joined_ids *lists[] = {&joined->processes, &joined->threads, &joined->images,
                                     &joined->mappings,  &joined->stacks,  &joined->ids};
    for (size_t i = 0; i < OP_COUNT_OF(lists); i++)
        OP_ARRAY_FREE(lists[i]);
    OP_ARRAY_FREE(&joined->locations);
    OP_ARRAY_FREE(&joined->known_threads);
    op_intern_free(&joined->keys);
    op_table_free(&joined->symbols);
    op_table_free(&joined->containers);
    op_table_free(&joined->process_mappings);
    op_table_free(&joined->operations);
    op_buffer_free(&joined->scratch);
}
