/*
 * An allocation's stack may wait for an unwind table, while its free and the next block with its
 * number go by. So a block is entered when its report arrives, and gets its site when it has been
 * counted. An allocation that no longer finds its block by then is stored as freed at once.
 */
#include "daemon/heap/heap.h"

#include "daemon/heap/site.h"
#include "libkernel/perf/heap_events.h"
#include "libsession/format/heap.h"

/* The memory for all blocks and sites. It also keeps what a new segment must repeat well below the
 * size at which that segment ends. A block past it counts in event:alloc only. */
#define MEMORY_LIMIT (UINT64_C(48) << 20)
#define BLOCK_BYTES (sizeof(struct block) + 3 * sizeof(struct op_table_entry))
/* So many of an allocator's frames may lie among the library's, as when new calls aligned_alloc. */
#define NESTED_FRAMES 2

/* The reasons why a process's live heap may be wrong, which hold for as long as it has one. */
enum doubt {
    LOST_FREES,
    LOST_ALLOCATIONS,
    TOO_MANY_BLOCKS,
    BEGAN_EARLIER,
    WAS_STOPPED,
    DOUBT_COUNT
};

static const char *const notices[DOUBT_COUNT] = {
    [LOST_FREES] = OP_HEAP_NOTICE "may show false leaks, because records of frees were lost",
    [LOST_ALLOCATIONS] = OP_HEAP_NOTICE "is too small, because records of allocations were lost; "
                                        "a smaller --stack-size leaves room for more",
    [TOO_MANY_BLOCKS] = OP_HEAP_NOTICE "is too small, because there were too many blocks to follow",
    [BEGAN_EARLIER] = OP_HEAP_NOTICE "lacks the blocks that are older than the recording",
    [WAS_STOPPED] =
        OP_HEAP_NOTICE "lacks the blocks that were allocated while sampling was stopped"};

struct block {
    struct op_heap_site *site; /* NULL until it is counted */
    uint64_t time, weight;
};

struct process_heap {
    struct op_process *process; /* a reference */
    uint32_t user;              /* whose quota it counts against */
    struct op_table blocks;     /* by number */
    struct op_range_map files;  /* keeps those of the sites open, for their names in each segment */
    unsigned doubts;            /* a bit for each enum doubt */
    unsigned told;              /* those of them that the segment has a notice of */
    bool stays;                 /* it has exited, and its blocks are kept */
};

struct op_heap {
    struct op_heap_options options;
    struct op_store *store;
    uint32_t event; /* of allocations, under which all is stored; that of frees is the next */
    uint32_t segment;
    uint64_t doubted_until[DOUBT_COUNT]; /* each holds for the processes that are older than this */
    struct op_table processes;           /* struct process_heap, by the model's process */
    struct op_table sites;               /* those that are not timed, by their thread and stack */
    struct op_quota memory;
};

int op_heap_create(const struct op_heap_options *options, struct op_heap **heap)
{
    struct op_store *store = options->counting->store;
    const struct op_run_info *run = store->options.run;
    uint32_t event = op_find_alloc_event(run);
    *heap = NULL;
    if (event == run->event_count)
        return 0;
    if (!(*heap = malloc(sizeof **heap)))
        return -ENOMEM;
    **heap = (struct op_heap){.options = *options,
                              .store = store,
                              .event = event,
                              .segment = store->segment,
                              .doubted_until[BEGAN_EARLIER] = store->segment_start,
                              .memory.limit = MEMORY_LIMIT};
    return 0;
}

bool op_heap_has_event(const struct op_heap *heap, uint32_t event)
{
    return event - heap->event < 2;
}

/* These are no samples, so they bypass the store's totals. Without them the sums of the segment are
 * wrong, so a failure ends it. */
static void store_blocks(struct op_heap *heap, struct op_encoder_sample blocks,
                         enum op_sample_state state)
{
    blocks.event = heap->event;
    blocks.state = state;
    blocks.cpu = 0;
    heap->store->has_blocks = true;
    if (blocks.stack && heap->store->encoder && op_encoder_sample(heap->store->encoder, &blocks))
        heap->store->has_failed = true;
}

static void store_block(struct op_heap *heap, const struct block *block, enum op_sample_state state)
{
    const struct op_heap_site *site = block->site;
    store_blocks(heap,
                 (struct op_encoder_sample){.thread = site->thread,
                                            .stack = site->stack,
                                            .weight = block->weight,
                                            .time = site->is_timed ? block->time : 0},
                 state);
}

/* Frees a block that is no longer in its table. */
static void destroy_block(struct op_heap *heap, const struct process_heap *owner,
                          struct block *block)
{
    struct op_heap_site *site = block->site;
    op_quota_return(&heap->memory, owner->user, BLOCK_BYTES);
    free(block);
    if (!site || --site->blocks)
        return;
    if (op_table_get_pointer(&heap->sites, site->thread, site->stack) == site)
        op_table_remove(&heap->sites, site->thread, site->stack);
    op_quota_return(&heap->memory, owner->user, site->bytes);
    op_heap_site_destroy(site);
}

static void free_block(struct op_heap *heap, struct process_heap *owner, uint32_t number)
{
    struct block *block = (struct block *)(uintptr_t)op_table_remove(&owner->blocks, number, 0);
    if (block && block->site)
        store_block(heap, block, OP_STATE_FREED);
    if (block)
        destroy_block(heap, owner, block);
}

static void destroy_process_heap(struct op_heap *heap, struct process_heap *owner, bool store_frees)
{
    size_t position = 0;
    for (struct block *block; (block = op_table_next_pointer(&owner->blocks, &position));) {
        if (store_frees && block->site)
            store_block(heap, block, OP_STATE_FREED);
        destroy_block(heap, owner, block);
    }
    op_table_free(&owner->blocks);
    op_range_map_free(&owner->files);
    op_shared_release(owner->process);
    free(owner);
}

void op_heap_destroy(struct op_heap *heap)
{
    if (!heap)
        return;
    size_t position = 0;
    for (struct process_heap *owner; (owner = op_table_next_pointer(&heap->processes, &position));)
        destroy_process_heap(heap, owner, false);
    op_table_free(&heap->processes);
    op_table_free(&heap->sites);
    op_quota_free(&heap->memory);
    free(heap);
}

static struct process_heap *find_owner(const struct op_heap *heap, const struct op_process *process)
{
    return op_table_get_pointer(&heap->processes, (uintptr_t)process, 0);
}

/* Returns NULL if memory runs out. */
static struct process_heap *add_owner(struct op_heap *heap, struct op_process *process)
{
    struct process_heap *owner = malloc(sizeof *owner);
    if (!owner || op_table_put(&heap->processes, (uintptr_t)process, 0, (uintptr_t)owner)) {
        free(owner);
        return NULL;
    }
    op_process_check_user(&heap->options.counting->model->processes, process);
    *owner = (struct process_heap){.process = op_shared_retain(process), .user = process->user};
    for (unsigned doubt = 0; doubt < DOUBT_COUNT; doubt++)
        owner->doubts |= (unsigned)(process->key.birth < heap->doubted_until[doubt]) << doubt;
    return owner;
}

static bool add_block(struct op_heap *heap, struct process_heap *owner,
                      const struct op_walked_sample *leaf)
{
    if (leaf->block == OP_HEAP_BLOCK_LIMIT ||
        !op_quota_take(&heap->memory, owner->user, BLOCK_BYTES))
        return false;
    struct block *block = malloc(sizeof *block);
    if (!block || op_table_put(&owner->blocks, leaf->block, 0, (uintptr_t)block)) {
        op_quota_return(&heap->memory, owner->user, BLOCK_BYTES);
        free(block);
        return false;
    }
    *block = (struct block){.time = leaf->time, .weight = leaf->weight};
    return true;
}

bool op_heap_take(struct op_heap *heap, const struct op_sample *sample,
                  struct op_walked_sample *leaf, struct op_sample_frame *frame)
{
    struct op_heap_report report;
    if (!op_heap_report_decode(sample, &report))
        return false;
    struct op_process *process = leaf->task->process;
    struct process_heap *owner = find_owner(heap, process);
    if (owner) /* For an allocation, this makes up for a free that was lost. */
        free_block(heap, owner, report.block);
    if (sample->event != heap->event || !report.weight)
        return false;

    leaf->state = OP_STATE_ALLOCATED;
    leaf->weight = report.weight;
    leaf->block = report.block;
    if (!heap->store->options.run->has_stacks)
        frame->address = report.caller;
    if (!owner && !(owner = add_owner(heap, process)))
        return true;
    if (!add_block(heap, owner, leaf))
        owner->doubts |= 1 << TOO_MANY_BLOCKS;
    if (!process->end) {
        op_range_map_free(&owner->files);
        owner->files = op_range_map_copy(&process->space.files);
    }
    return true;
}

/* A stack begins in the library. Users want it to begin at their own call. */
static void drop_library_frames(struct op_counting *counting, struct op_walked_sample *sample)
{
    const struct op_sample_frame *frames = sample->frames;
    if (op_frame_is_function(frames))
        return;
    const struct op_mapping *library =
        frames->mapping ?: op_count_find_mapping(counting, sample, frames);
    size_t count = 1;
    for (size_t i = 1; i < sample->frame_count && i <= count + NESTED_FRAMES; i++)
        if (!op_frame_is_function(&frames[i]) && frames[i].mapping == library)
            count = i + 1;
    if (count < sample->frame_count) {
        sample->frames += count;
        sample->frame_count -= count;
    }
}

/* Returns NULL past the quota, or if memory runs out. */
static struct op_heap_site *find_site(struct op_heap *heap, const struct process_heap *owner,
                                      const struct op_walked_sample *sample,
                                      const struct op_encoder_sample *counted)
{
    struct op_heap_site *site =
        counted->time ? NULL : op_table_get_pointer(&heap->sites, counted->thread, counted->stack);
    if (site || !(site = op_heap_site_create(heap->options.counting, sample, counted)))
        return site;
    if (!op_quota_take(&heap->memory, owner->user, site->bytes)) {
        op_heap_site_destroy(site);
        return NULL;
    }
    if (!site->is_timed) /* Without memory, the next block merely gets a site of its own. */
        op_table_put(&heap->sites, site->thread, site->stack, (uintptr_t)site);
    return site;
}

void op_heap_count(struct op_heap *heap, const struct op_walked_sample *walked)
{
    struct op_walked_sample sample = *walked;
    if (heap->store->options.run->has_stacks)
        drop_library_frames(heap->options.counting, &sample);
    struct op_encoder_sample counted = op_count_now(heap->options.counting, &sample);

    struct process_heap *owner = find_owner(heap, sample.task->process);
    struct block *block = owner ? op_table_get_pointer(&owner->blocks, sample.block, 0) : NULL;
    if (block && (block->time != sample.time || block->site))
        block = NULL;
    if (block && counted.stack && (block->site = find_site(heap, owner, &sample, &counted))) {
        block->site->blocks++;
        return;
    }
    store_blocks(heap, counted, OP_STATE_FREED);
    if (block && counted.stack)
        owner->doubts |= 1 << TOO_MANY_BLOCKS;
    if (block)
        free_block(heap, owner, sample.block);
}

/* It also concerns the processes from before `until` whose first block is still to come. */
static void doubt_all(struct op_heap *heap, enum doubt doubt, uint64_t until)
{
    heap->doubted_until[doubt] = OP_MAX(heap->doubted_until[doubt], until);
    size_t position = 0;
    for (struct process_heap *owner; (owner = op_table_next_pointer(&heap->processes, &position));)
        if (!owner->stays)
            owner->doubts |= 1U << doubt;
}

void op_heap_note_loss(struct op_heap *heap, uint32_t event, uint64_t until)
{
    doubt_all(heap, event == heap->event ? LOST_ALLOCATIONS : LOST_FREES, until);
}

void op_heap_note_stop(struct op_heap *heap, uint64_t until)
{
    doubt_all(heap, WAS_STOPPED, until);
}

static bool stays_after_its_end(const struct op_heap *heap, const struct op_process *process)
{
    const struct op_process *successor =
        op_processes_get(&heap->options.counting->model->processes, process->key.pid);
    if (successor && successor != process && successor->started == process->started)
        return false; /* It has run an exec. */
    bool stays = heap->options.keeps_all_ended;
    for (size_t i = 0; i < heap->options.pid_count; i++)
        stays |= heap->options.pids[i] == process->key.pid;
    return stays;
}

static void tell_doubts(struct op_heap *heap, struct process_heap *owner)
{
    for (unsigned doubt = 0; doubt < DOUBT_COUNT; doubt++)
        if ((owner->doubts & ~owner->told) >> doubt & 1)
            op_names_notice(op_encoder_names(heap->store->encoder), owner->process->key.pid,
                            notices[doubt]);
    owner->told = owner->doubts;
}

void op_heap_end_slice(struct op_heap *heap)
{
    if (!heap->store->encoder)
        return;
    size_t position = 0;
    for (struct process_heap *owner;
         (owner = op_table_next_pointer(&heap->processes, &position));) {
        const struct op_process *process = owner->process;
        tell_doubts(heap, owner);
        if (process->end && !owner->stays)
            owner->stays = stays_after_its_end(heap, process);
        /* The frees of a process that has left the scope are no longer seen. */
        if (owner->stays ? !owner->blocks.count : process->end || process->scope == OP_OUTSIDE) {
            op_table_remove_current(&heap->processes, &position);
            destroy_process_heap(heap, owner, true);
        }
    }
    heap->store->has_live_heap = heap->processes.count;
}

static void repeat_blocks(struct op_heap *heap, const struct process_heap *owner)
{
    size_t position = 0;
    for (struct block *block; (block = op_table_next_pointer(&owner->blocks, &position));) {
        struct op_heap_site *site = block->site;
        if (site && site->segment != heap->segment) {
            op_heap_site_define(site, heap->options.counting);
            if (!site->is_timed && site->stack)
                op_table_put(&heap->sites, site->thread, site->stack, (uintptr_t)site);
        }
        if (site)
            store_block(heap, block, OP_STATE_STILL_ALLOCATED);
    }
}

void op_heap_begin_slice(struct op_heap *heap)
{
    if (heap->segment == heap->store->segment)
        return;
    heap->segment = heap->store->segment;
    op_table_free(&heap->sites);
    size_t position = 0;
    for (struct process_heap *owner;
         (owner = op_table_next_pointer(&heap->processes, &position));) {
        owner->told = 0;
        repeat_blocks(heap, owner);
    }
}
