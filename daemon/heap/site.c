#include "daemon/heap/site.h"

#include "daemon/sample/kept_sample.h"

static void keep_code(struct op_counting *counting, const struct op_walked_sample *sample,
                      struct op_sample_frame *frame, struct op_range_entry *piece)
{
    if (!frame->mapping && (frame->mapping = op_count_find_mapping(counting, sample, frame)))
        frame->kind = op_kind_of_code(frame->mapping);
    op_shared_retain(frame->mapping);
    struct op_range_entry found;
    if (piece && frame->kind != OP_KIND_MARKER &&
        op_sample_find_range(sample, &counting->model->ranges, frame->address,
                             frame->kind == OP_KIND_NATIVE, &found))
        *piece = (struct op_range_entry){found.start, found.end, op_shared_retain(found.value)};
}

struct op_heap_site *op_heap_site_create(struct op_counting *counting,
                                         const struct op_walked_sample *sample,
                                         const struct op_encoder_sample *counted)
{
    size_t count = sample->frame_count, piece_count = counted->time ? count : 0;
    size_t bytes = sizeof(struct op_heap_site) + count * sizeof *sample->frames +
                   piece_count * sizeof(struct op_range_entry) + op_function_copies_size(sample);
    struct op_heap_site *site = calloc(1, bytes);
    if (!site)
        return NULL;

    struct op_range_entry *pieces = (struct op_range_entry *)(site->frames + count);
    *site = (struct op_heap_site){.bytes = bytes,
                                  .segment = counting->store->segment,
                                  .thread = counted->thread,
                                  .stack = counted->stack,
                                  .is_timed = counted->time,
                                  .sample = *sample,
                                  .pieces = piece_count ? pieces : NULL};
    memcpy(site->command, sample->command ?: sample->task->command, sizeof site->command);
    site->sample.command = site->command;
    site->sample.space = &sample->task->process->space;
    site->sample.frames = memcpy(site->frames, sample->frames, count * sizeof *sample->frames);
    op_shared_retain(sample->task);
    op_shared_retain(sample->cgroup);

    char *next = (char *)(pieces + piece_count);
    for (size_t i = 0; i < count; i++) {
        struct op_sample_frame *frame = &site->frames[i];
        if (op_frame_is_function(frame))
            op_copy_function(frame, &next);
        else
            keep_code(counting, sample, frame, piece_count ? &pieces[i] : NULL);
    }
    return site;
}

void op_heap_site_destroy(struct op_heap_site *site)
{
    for (size_t i = 0; i < site->sample.frame_count; i++) {
        if (!op_frame_is_function(&site->frames[i]))
            op_shared_release(site->frames[i].mapping);
        if (site->pieces)
            op_shared_release(site->pieces[i].value);
    }
    op_shared_release(site->sample.cgroup);
    op_shared_release(site->sample.task);
    free(site);
}

void op_heap_site_define(struct op_heap_site *site, struct op_counting *counting)
{
    /* The code may have been replaced since. The reader picks the range of the block's time. */
    for (size_t i = 0; site->pieces && i < site->sample.frame_count; i++)
        if (site->pieces[i].value)
            op_range_store_hit(counting->ranges, site->sample.task->process,
                               site->frames[i].address, &site->pieces[i]);
    struct op_encoder_sample defined = op_count_define(counting, &site->sample);
    site->segment = counting->store->segment;
    site->thread = defined.thread;
    site->stack = defined.stack;
}
