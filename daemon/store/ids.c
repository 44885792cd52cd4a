#include "daemon/store/ids.h"

struct stored_task {
    struct op_shared shared;
    struct op_segment_id defined;
    /* What the definition says. A change to any of them needs a new one. */
    uint32_t process;
    char command[OP_COMMAND_SIZE];
    struct op_shared_text *cgroup;
};

struct stored_image {
    struct op_shared shared;
    struct op_segment_id defined;
    unsigned version;  /* of the file; a rewritten file is defined again */
    size_t order_slot; /* where the store's order of names may have an entry for it */
};

struct stored_mapping {
    struct op_shared shared;
    struct op_segment_id defined;
    unsigned version;    /* of the image's file */
    uint32_t listed_for; /* the last process whose stored memory map has it */
};

/* Returns the store's state in `slot`, which is created if need be, or NULL if memory runs out. */
static inline void *attached(struct op_shared **slot, size_t size,
                             void (*destroy)(struct op_shared *))
{
    if (!*slot)
        *slot = op_shared_create(size, destroy);
    return *slot;
}

static bool is_defined(const struct op_store *store, struct op_segment_id defined)
{
    return defined.segment == store->segment;
}

static uint32_t remember(struct op_store *store, struct op_segment_id *defined, uint32_t id)
{
    *defined = (struct op_segment_id){id ? store->segment : 0, id};
    store->has_failed |= !id;
    return id;
}

static void destroy_stored_process(struct op_shared *shared)
{
    op_table_free(&((struct op_stored_process *)shared)->sampled);
    free(shared);
}

struct op_stored_process *op_stored_process(struct op_process *process)
{
    return attached(&process->store_data, sizeof(struct op_stored_process), destroy_stored_process);
}

static uint32_t define_process(struct op_store *store, const struct op_process *process,
                               struct op_stored_process *stored)
{
    struct op_process_def def = {.key = process->key,
                                 .app = process->app ? process->app->text : "",
                                 .ancestor_count =
                                     OP_MIN(process->fork_depth, (uint32_t)OP_ANCESTOR_LIMIT)};
    memcpy(def.ancestors, process->ancestors, sizeof def.ancestors);
    stored->files_listed = UINT64_MAX;
    uint32_t id = remember(store, &stored->defined, op_encoder_process(store->encoder, &def));
    if (id && process->end)
        op_encoder_process_end(store->encoder, id, process->end);
    return id;
}

static inline uint32_t process_id(struct op_store *store, struct op_process *process)
{
    struct op_stored_process *stored = op_stored_process(process);
    if (!stored || !store->encoder)
        return 0;
    return is_defined(store, stored->defined) ? stored->defined.id
                                              : define_process(store, process, stored);
}

/* The reader lets a child see its parent's stored ranges, some of which may have been removed. */
static void on_fork(void *context, struct op_process *child, const struct op_process *parent)
{
    (void)context;
    const struct op_stored_process *from = (const struct op_stored_process *)parent->store_data;
    bool has_removals = from && (from->removals.missing.time || from->removals.newest.time);
    struct op_stored_process *to = has_removals ? op_stored_process(child) : NULL;
    if (to)
        to->removals = from->removals;
}

static void on_change(void *context, struct op_process *process, enum op_process_change change)
{
    struct op_store *store = context;
    struct op_stored_process *stored = (struct op_stored_process *)process->store_data;
    if (stored && change == OP_CHANGE_RETIRED)
        op_table_free(&stored->sampled);
    if (!stored || !store->encoder || !is_defined(store, stored->defined))
        return;
    if (change == OP_CHANGE_PROGRAM)
        define_process(store, process, stored);
    else if (change == OP_CHANGE_ENDED)
        op_encoder_process_end(store->encoder, stored->defined.id, process->end);
}

struct op_process_listener op_store_process_listener(struct op_store *store)
{
    return (struct op_process_listener){store, on_fork, on_change};
}

static void destroy_stored_task(struct op_shared *shared)
{
    op_shared_release(((struct stored_task *)shared)->cgroup);
    free(shared);
}

uint32_t op_store_thread(struct op_store *store, struct op_task *task,
                         const char command[OP_COMMAND_SIZE], struct op_shared_text *cgroup)
{
    uint32_t process = process_id(store, task->process);
    struct stored_task *stored = attached(&task->store_data, sizeof *stored, destroy_stored_task);
    if (!process || !stored)
        return 0;
    if (is_defined(store, stored->defined) && stored->process == process &&
        !strcmp(stored->command, command) && stored->cgroup == cgroup)
        return stored->defined.id;
    op_shared_retain(cgroup);
    op_shared_release(stored->cgroup);
    stored->cgroup = cgroup;
    if (cgroup)
        op_containers_note(&store->containers, cgroup->text);
    stored->process = process;
    memcpy(stored->command, command, sizeof stored->command);
    return remember(
        store, &stored->defined,
        op_encoder_thread(store->encoder, process, task->tid, command, cgroup ? cgroup->text : ""));
}

static bool has_names(const struct op_store *store, const struct op_image *image)
{
    return image->type == OP_IMAGE_FILE ||
           (image->type == OP_IMAGE_KERNEL && store->options.has_kernel_names) ||
           (image->type == OP_IMAGE_VDSO && store->options.has_vdso_names);
}

/* Returns a defined image's entry in the order of names, or NULL if it can have none. */
static struct op_names_wanted *order_for(struct op_store *store, struct op_image *image)
{
    struct stored_image *stored = (struct stored_image *)image->store_data;
    size_t count = store->order.wanted.count;
    if (stored->order_slot < count &&
        store->order.wanted.items[stored->order_slot].image == stored->defined.id)
        return &store->order.wanted.items[stored->order_slot];
    if (!has_names(store, image))
        return NULL;
    struct op_names_wanted *wanted = OP_ARRAY_PUSH(&store->order.wanted);
    if (!wanted)
        return NULL;
    *wanted = (struct op_names_wanted){.image = stored->defined.id,
                                       .type = image->type,
                                       .file = op_file_retain(image->file),
                                       .version = stored->version};
    stored->order_slot = count;
    return wanted;
}

static uint32_t define_mapping(struct op_store *store, struct op_mapping *mapping, unsigned version)
{
    struct op_image *image = mapping->image;
    struct stored_image *stored_image = attached(&image->store_data, sizeof *stored_image, NULL);
    struct stored_mapping *stored = attached(&mapping->store_data, sizeof *stored, NULL);
    if (!stored_image || !stored)
        return 0;
    if (!is_defined(store, stored_image->defined) || stored_image->version != version) {
        stored_image->version = version;
        if (!remember(store, &stored_image->defined,
                      op_encoder_image(store->encoder, image->type, image->path)))
            return 0;
    }
    stored->version = version;
    stored->listed_for = 0;
    return remember(store, &stored->defined,
                    op_encoder_mapping(store->encoder, stored_image->defined.id, mapping->start,
                                       mapping->end, mapping->offset));
}

uint32_t op_store_mapping(struct op_store *store, struct op_mapping *mapping)
{
    const struct op_file *file = mapping->image->file;
    unsigned version = file ? atomic_load_explicit(&file->version, memory_order_relaxed) : 0;
    const struct stored_mapping *stored = (const struct stored_mapping *)mapping->store_data;
    if (stored && is_defined(store, stored->defined) && stored->version == version)
        return stored->defined.id;
    return define_mapping(store, mapping, version);
}

uint32_t op_store_frame(struct op_store *store, uint32_t caller, const struct op_path_frame *frame,
                        const struct op_mapping *mapping)
{
    bool is_new;
    uint32_t stack =
        op_encoder_stack(store->encoder, caller, frame->mapping, frame->address, &is_new);
    store->has_failed |= !stack;
    if (!is_new)
        return stack;
    op_store_add_location(store);
    struct op_names_wanted *wanted = mapping ? order_for(store, mapping->image) : NULL;
    if (wanted)
        OP_ARRAY_APPEND(&wanted->offsets, frame->address - mapping->start + mapping->offset);
    return stack;
}

void op_store_memory_map(struct op_store *store, struct op_process *process)
{
    uint32_t id = process_id(store, process);
    struct op_stored_process *stored_process = op_stored_process(process);
    if (!id || stored_process->files_listed == process->files_mapped)
        return;
    stored_process->files_listed = process->files_mapped;
    struct op_range_entry entry = {.start = UINT64_MAX};
    while (op_range_map_last_in(&process->space.mappings, 0, entry.start, &entry)) {
        struct op_mapping *mapping = entry.value;
        if (mapping->image->type != OP_IMAGE_FILE || !op_store_mapping(store, mapping))
            continue;
        struct stored_mapping *stored = (struct stored_mapping *)mapping->store_data;
        if (stored->listed_for == id)
            continue;
        stored->listed_for = id;
        op_encoder_process_mapping(store->encoder, id, stored->defined.id);
        op_mapping_need_file(mapping, OP_PART_HEADERS, process->key.pid);
        order_for(store, mapping->image); /* an entry without offsets still gets the build id */
    }
}
