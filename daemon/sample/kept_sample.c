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

static const char *copy_text(char **next, const char *text)
{
    const char *copy = *next;
    *next = stpcpy(*next, text) + 1;
    return copy;
}

/* The frames are followed by copies of their runtime's functions, and those by their texts. */
struct op_kept_sample *op_keep_sample(const struct op_walked_sample *sample)
{
    size_t count = sample->frame_count, function_count = 0, text_size = 0;
    for (const struct op_sample_frame *frame = sample->frames; frame < sample->frames + count;
         frame++) {
        if (op_frame_is_function(frame)) {
            function_count++;
            text_size += strlen(frame->function->name) + strlen(frame->function->file) + 2;
        }
    }
    struct op_kept_sample *kept =
        op_shared_create(sizeof *kept + count * sizeof *kept->frames +
                             function_count * sizeof(struct op_source_function) + text_size,
                         destroy);
    if (!kept)
        return NULL;
    struct op_source_function *function = (struct op_source_function *)(kept->frames + count);
    char *text = (char *)(function + function_count);
    for (size_t i = 0; i < count; i++) {
        struct op_sample_frame *frame = &kept->frames[i];
        *frame = sample->frames[i];
        if (!op_frame_is_function(frame)) {
            op_shared_retain(frame->mapping);
            continue;
        }
        *function = *frame->function;
        function->name = copy_text(&text, function->name);
        function->file = copy_text(&text, function->file);
        frame->function = function++;
    }
    kept->sample = *sample;
    kept->sample.frames = kept->frames;
    kept->sample.space = &sample->task->process->space;
    kept->sample.command = NULL;
    op_shared_retain(sample->task);
    op_shared_retain(sample->cgroup);
    return kept;
}
