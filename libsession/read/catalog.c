#include "libsession/read/catalog.h"

#include <stdarg.h>
#include <stdio.h>

#include "libutil/clock.h"

enum {
    /* This many neighbouring ids share a part of an index; see struct op_shards. */
    SYMBOLS_PER_SHARD = 512,
    CALLERS_PER_SHARD = 4096
};

static void free_shards(struct op_shards *shards)
{
    for (size_t i = 0; i < shards->count; i++)
        op_id_index_free(&shards->items[i]);
    OP_ARRAY_FREE(shards);
}

/* Returns NULL if memory runs out. */
static inline struct op_id_index *shard_at(struct op_shards *shards, size_t number)
{
    while (shards->count <= number) {
        if (!OP_ARRAY_PUSH(shards))
            return NULL;
    }
    return &shards->items[number];
}

struct op_profile *op_profile_create(enum op_profile_detail detail)
{
    struct op_profile *profile = calloc(1, sizeof *profile);
    if (profile && (profile->index = calloc(1, sizeof *profile->index))) {
        profile->index->detail = detail;
        profile->index->seed = op_hash_pair(op_now(), (uintptr_t)profile, 0);
        op_catalog_mapping(profile, &(struct op_profile_mapping){0});
        if (OP_ARRAY_PUSH(&profile->stacks) && !profile->index->failed)
            return profile;
    }
    op_profile_destroy(profile);
    return NULL;
}

void op_profile_destroy(struct op_profile *profile)
{
    if (!profile)
        return;
    struct op_profile_index *index = profile->index;
    if (index) {
        struct op_intern *pools[] = {&index->strings, &index->runs,   &index->events,
                                     &index->threads, &index->images, &index->mappings};
        for (size_t i = 0; i < OP_COUNT_OF(pools); i++)
            op_intern_free(pools[i]);
        free_shards(&index->symbols);
        free_shards(&index->frames);
        free_shards(&index->stacks);
        OP_ARRAY_FREE(&index->roots);
    }
    void *parts[] = {profile->runs.items,
                     profile->events.items,
                     profile->threads.items,
                     profile->images.items,
                     profile->symbols.items,
                     profile->mappings.items,
                     profile->frames.items,
                     profile->stacks.items,
                     index,
                     profile};
    for (size_t i = 0; i < OP_COUNT_OF(parts); i++)
        free(parts[i]);
}

void op_catalog_serve(struct op_profile *profile, const struct op_profile_visitor *visitor)
{
    struct op_profile_index *index = profile->index;
    index->merges_compilations =
        (visitor->omits & OP_WITHOUT_COMPILATION) &&
        (index->detail == OP_KEEP_SYMBOLS || index->keeps_inlining_addresses_only);
    index->keeps_line_tables = visitor->add_inlined != NULL;
}

void op_thread_omit(struct op_profile *profile, struct op_profile_thread *thread, unsigned omits)
{
    if (omits & OP_WITHOUT_TID)
        thread->tid = 0;
    if (omits & OP_WITHOUT_PROCESS) {
        thread->pid = 0;
        thread->command = op_catalog_text(profile, "");
    }
}

static uint32_t fail(struct op_profile *profile)
{
    profile->index->failed = true;
    return 0;
}

const void *op_catalog_bytes(struct op_profile *profile, const void *bytes, size_t size)
{
    const void *copy = op_intern_bytes(&profile->index->strings, bytes, size);
    if (!copy)
        fail(profile);
    return copy;
}

const char *op_catalog_text(struct op_profile *profile, const char *text)
{
    const char *copy = op_catalog_bytes(profile, text, strlen(text));
    return copy ? copy : "";
}

const char *op_catalog_format(struct op_profile *profile, const char *format, ...)
{
    char text[4200];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    return op_catalog_text(profile, text);
}

/* The body of a function that interns `*item` in `table`, by the fields that follow. */
#define INTERN(table, item, ...)                                                                   \
    const uint64_t key[] = {__VA_ARGS__};                                                          \
    if (OP_ARRAY_RESERVE(&profile->table, profile->table.count + 1))                               \
        return fail(profile);                                                                      \
    int64_t id = op_intern_id(&profile->index->table, key, sizeof key);                            \
    if (id < 0)                                                                                    \
        return fail(profile);                                                                      \
    if ((size_t)id == profile->table.count)                                                        \
        profile->table.items[profile->table.count++] = *(item);                                    \
    return (uint32_t)id

uint32_t op_catalog_run(struct op_profile *profile, const struct op_run_info *run)
{
    INTERN(runs, run, (uintptr_t)run->host, (uintptr_t)run->boot_id, (uintptr_t)run->kernel_release,
           (uintptr_t)run->architecture, (uintptr_t)run->cpu_model,
           run->has_stacks | (unsigned)run->lacks_idle_time << 1, (uintptr_t)run->events,
           (uintptr_t)run->labels);
}

uint32_t op_catalog_event(struct op_profile *profile, const struct op_event_info *event)
{
    INTERN(events, event, (uintptr_t)event->name, (uintptr_t)event->unit, event->period,
           event->frequency, event->unit_mask);
}

uint32_t op_catalog_thread(struct op_profile *profile, const struct op_profile_thread *thread)
{
    INTERN(threads, thread, thread->run, thread->pid, thread->tid, (uintptr_t)thread->app,
           (uintptr_t)thread->command, (uintptr_t)thread->cgroup, (uintptr_t)thread->container);
}

uint32_t op_catalog_image(struct op_profile *profile, const struct op_profile_image *image)
{
    INTERN(images, image, image->type, image->kind, (uintptr_t)image->path,
           (uintptr_t)image->build_id, image->file_size, image->modified);
}

uint32_t op_catalog_mapping(struct op_profile *profile, const struct op_profile_mapping *mapping)
{
    INTERN(mappings, mapping, mapping->image, mapping->start, mapping->end, mapping->offset);
}

static bool is_same_symbol(const struct op_profile_symbol *a, const struct op_profile_symbol *b)
{
    return a->image == b->image && a->name == b->name && a->address == b->address &&
           a->size == b->size && a->file == b->file && a->line == b->line &&
           a->lines.data == b->lines.data && a->code.data == b->code.data &&
           a->inlined == b->inlined;
}

/* Returns the symbol without what does not tell it from others. */
static inline struct op_profile_symbol key_of(const struct op_profile *profile,
                                              const struct op_profile_symbol *symbol)
{
    const struct op_profile_index *index = profile->index;
    struct op_profile_symbol key = *symbol;
    if (index->merges_compilations && !(index->keeps_line_tables && key.lines.size) &&
        symbol->image < profile->images.count &&
        profile->images.items[symbol->image].type == OP_IMAGE_RANGE) {
        key.address = 0;
        key.size = key.lines.size != 0;
        key.lines.data = key.code.data = NULL;
    }
    return key;
}

uint32_t op_catalog_symbol(struct op_profile *profile, const struct op_profile_symbol *symbol)
{
    struct op_profile_index *index = profile->index;
    struct op_profile_symbol key = key_of(profile, symbol);
    uint64_t hash = op_hash_pair((uintptr_t)key.name, key.address, index->seed);
    hash = op_hash_pair(key.size, (uint64_t)key.image << 32 | key.line, hash);
    hash = op_hash_pair((uintptr_t)key.lines.data + (uintptr_t)key.file, (uintptr_t)key.code.data,
                        hash);
    struct op_id_search search = {.hash = (uint32_t)hash};
    struct op_id_index *shard = shard_at(&index->symbols, symbol->image);
    while (shard && op_id_index_next(shard, &search)) {
        struct op_profile_symbol known = key_of(profile, &profile->symbols.items[search.id]);
        if (is_same_symbol(&known, &key))
            return search.id;
    }
    size_t id = profile->symbols.count;
    if (!shard || OP_ARRAY_RESERVE(&profile->symbols, id + 1) ||
        op_id_index_add(shard, search.hash, id))
        return fail(profile);
    profile->symbols.items[profile->symbols.count++] = *symbol;
    return (uint32_t)id;
}

/* Without addresses, a frame has its symbol's id. */
static uint32_t frame_of_symbol(struct op_profile *profile, uint32_t symbol)
{
    while (profile->frames.count <= symbol) {
        struct op_profile_frame frame = {.symbol = (uint32_t)profile->frames.count};
        if (OP_ARRAY_APPEND(&profile->frames, frame))
            return fail(profile);
    }
    return symbol;
}

/* Only a file's debug information and a range's line table can say what is inlined. */
static bool may_have_inlined(const struct op_profile *profile, uint32_t id)
{
    const struct op_profile_symbol *symbol = &profile->symbols.items[id];
    enum op_image_type type = profile->images.items[symbol->image].type;
    return type == OP_IMAGE_FILE || type == OP_IMAGE_KERNEL || symbol->lines.size;
}

uint32_t op_catalog_frame(struct op_profile *profile, struct op_profile_frame frame)
{
    struct op_profile_index *index = profile->index;
    if (index->detail == OP_KEEP_SYMBOLS)
        return frame_of_symbol(profile, frame.symbol);
    if (index->detail < OP_KEEP_MAPPINGS)
        frame.runtime_address = frame.mapping = 0;
    if (index->keeps_inlining_addresses_only) {
        frame.line = 0;
        if (index->failed || !may_have_inlined(profile, frame.symbol))
            frame.address = 0;
    }
    uint64_t key = (uint64_t)frame.mapping << 32 | frame.symbol;
    struct op_id_search search = {
        .hash = (uint32_t)op_hash_pair(key, frame.address + frame.line, index->seed)};
    struct op_id_index *shard = shard_at(&index->frames, frame.symbol / SYMBOLS_PER_SHARD);
    while (shard && op_id_index_next(shard, &search)) {
        const struct op_profile_frame *known = &profile->frames.items[search.id];
        if (known->symbol == frame.symbol && known->mapping == frame.mapping &&
            known->address == frame.address && known->line == frame.line &&
            known->inlined == frame.inlined)
            return search.id;
    }
    size_t id = profile->frames.count;
    if (!shard || OP_ARRAY_RESERVE(&profile->frames, id + 1) ||
        op_id_index_add(shard, search.hash, id))
        return fail(profile);
    profile->frames.items[profile->frames.count++] = frame;
    return (uint32_t)id;
}

static bool is_stack(const struct op_profile *profile, uint32_t id, uint32_t frame, uint32_t caller)
{
    return profile->stacks.items[id].frame == frame && profile->stacks.items[id].caller == caller;
}

static uint32_t add_stack(struct op_profile *profile, uint32_t frame, uint32_t caller)
{
    struct op_profile_stack *stack =
        profile->stacks.count < INT32_MAX ? OP_ARRAY_PUSH(&profile->stacks) : NULL;
    if (!stack)
        return fail(profile);
    *stack = (struct op_profile_stack){frame, caller};
    return (uint32_t)profile->stacks.count - 1;
}

static uint32_t root_stack(struct op_profile *profile, uint32_t frame)
{
    struct op_profile_index *index = profile->index;
    while (index->roots.count <= frame) {
        if (!OP_ARRAY_PUSH(&index->roots))
            return fail(profile);
    }
    if (!index->roots.items[frame])
        index->roots.items[frame] = add_stack(profile, frame, 0);
    return index->roots.items[frame];
}

uint32_t op_catalog_stack(struct op_profile *profile, uint32_t frame, uint32_t caller)
{
    if (!caller)
        return root_stack(profile, frame);
    /* Most stacks are first met right after their caller. They are found there, with no index. */
    if (caller + 1 == profile->stacks.count)
        return add_stack(profile, frame, caller);
    if (is_stack(profile, caller + 1, frame, caller))
        return caller + 1;

    struct op_profile_index *index = profile->index;
    struct op_id_index *shard = shard_at(&index->stacks, caller / CALLERS_PER_SHARD);
    struct op_id_search search = {.hash = (uint32_t)op_hash_pair(frame, caller, index->seed)};
    while (shard && op_id_index_next(shard, &search)) {
        if (is_stack(profile, search.id, frame, caller))
            return search.id;
    }
    uint32_t id = add_stack(profile, frame, caller);
    return !shard || op_id_index_add(shard, search.hash, id) ? fail(profile) : id;
}

uint32_t op_catalog_stand_in(struct op_profile *profile)
{
    struct op_profile_index *index = profile->index;
    if (!index->stand_in) {
        const char *name = op_catalog_text(profile, "[any code]");
        struct op_profile_image image = {OP_IMAGE_MARKER, OP_CODE_UNKNOWN, .path = name};
        struct op_profile_symbol symbol = {op_catalog_image(profile, &image), name, .named = true};
        struct op_profile_frame frame = {.symbol = op_catalog_symbol(profile, &symbol)};
        index->stand_in = op_catalog_stack(profile, op_catalog_frame(profile, frame), 0);
    }
    return index->stand_in;
}
