#include "daemon/sample/kept_sample.h"

#include "libruntime/inspect/description.h"

static void destroy(struct op_shared *shared)
{
    struct op_kept_sample *kept = (struct op_kept_sample *)shared;
    for (size_t i = 0; i < kept->sample.frame_count; i++)
        if (!op_frame_is_function(&kept->frames[i]))
            op_shared_release(kept->frames[i].mapping);
    op_shared_release(kept->sample.cgroup);
    op_shared_release(kept->sample.task);
    free(kept);
}

static size_t function_bytes(const struct op_source_function *function)
{
    size_t bytes = sizeof *function + strlen(function->name) + strlen(function->file) + 2;
    return (bytes + 7) & ~(size_t)7;
}

size_t op_function_copies_size(const struct op_walked_sample *sample)
{
    size_t bytes = 0;
    for (size_t i = 0; i < sample->frame_count; i++)
        if (op_frame_is_function(&sample->frames[i]))
            bytes += function_bytes(sample->frames[i].function);
    return bytes;
}

void op_copy_function(struct op_sample_frame *frame, char **room)
{
    struct op_source_function *copy = (struct op_source_function *)*room;
    char *name = (char *)(copy + 1), *file = stpcpy(name, frame->function->name) + 1;
    stpcpy(file, frame->function->file);
    *copy = *frame->function;
    copy->name = name;
    copy->file = file;
    frame->function = copy;
    *room += function_bytes(copy);
}

struct op_kept_sample *op_keep_sample(const struct op_walked_sample *sample)
{
    size_t count = sample->frame_count;
    struct op_kept_sample *kept = op_shared_create(
        sizeof *kept + count * sizeof *kept->frames + op_function_copies_size(sample), destroy);
    if (!kept)
        return NULL;
    char *room = (char *)(kept->frames + count);
    for (size_t i = 0; i < count; i++) {
        struct op_sample_frame *frame = &kept->frames[i];
        *frame = sample->frames[i];
        if (op_frame_is_function(frame))
            op_copy_function(frame, &room);
        else
            op_shared_retain(frame->mapping);
    }
    kept->sample = *sample;
    kept->sample.frames = kept->frames;
    kept->sample.space = &sample->task->process->space;
    kept->sample.command = NULL;
    op_shared_retain(sample->task);
    op_shared_retain(sample->cgroup);
    return kept;
}
