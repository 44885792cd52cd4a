#include "libsession/write/names.h"

#include "libsession/format/frame.h"

/* Each record has its size, so that later versions can add kinds and fields. */
static void put_record(struct op_buffer *names, enum op_names_record kind, uint32_t image,
                       struct op_buffer *record)
{
    op_buffer_uleb(names, kind);
    op_buffer_uleb(names, image);
    op_frame_put_block(names, record);
    op_buffer_free(record);
}

void op_names_image(struct op_buffer *names, uint32_t image, const struct op_image_facts *facts)
{
    struct op_buffer record = {0};
    op_buffer_string(&record, facts->build_id);
    op_buffer_uleb(&record, facts->file_size);
    op_buffer_uleb(&record, facts->modified);
    op_buffer_uleb(&record, facts->segment_count);
    for (size_t i = 0; i < facts->segment_count; i++) {
        op_buffer_uleb(&record, facts->segments[i].offset);
        op_buffer_uleb(&record, facts->segments[i].size);
        op_buffer_uleb(&record, facts->segments[i].address);
    }
    put_record(names, OP_NAMES_IMAGE, image, &record);
}

void op_names_symbol(struct op_buffer *names, uint32_t image, const struct op_symbol_def *symbol)
{
    struct op_buffer record = {0};
    op_buffer_uleb(&record, symbol->offset);
    op_buffer_uleb(&record, symbol->size);
    op_buffer_uleb(&record, symbol->offset - symbol->entry);
    op_buffer_string(&record, symbol->name);
    op_buffer_string(&record, symbol->file);
    op_buffer_uleb(&record, symbol->line);
    put_record(names, OP_NAMES_SYMBOL, image, &record);
}

void op_names_function(struct op_buffer *names, uint32_t image, uint64_t function, const char *name,
                       const char *file, uint32_t first_line)
{
    uint64_t start = op_function_address(function, 0);
    op_names_symbol(names, image,
                    &(struct op_symbol_def){start, OP_LINE_LIMIT, start, name, file, first_line});
}

void op_names_same_file(struct op_buffer *names, uint32_t image, uint32_t earlier)
{
    struct op_buffer record = {0};
    op_buffer_uleb(&record, earlier);
    put_record(names, OP_NAMES_SAME_FILE, image, &record);
}

void op_names_container(struct op_buffer *names, const char *cgroup, const char *container)
{
    struct op_buffer record = {0};
    op_buffer_string(&record, cgroup);
    op_buffer_string(&record, container);
    put_record(names, OP_NAMES_CONTAINER, 0, &record);
}

void op_names_notice(struct op_buffer *names, uint32_t pid, const char *text)
{
    struct op_buffer record = {0};
    op_buffer_uleb(&record, pid);
    op_buffer_string(&record, text);
    put_record(names, OP_NAMES_NOTICE, 0, &record);
}

void op_names_recorder(struct op_buffer *names, uint64_t start)
{
    struct op_buffer record = {0};
    op_buffer_uleb(&record, start);
    put_record(names, OP_NAMES_RECORDER, 0, &record);
}

int op_names_frame(struct op_buffer *names, struct op_buffer *frames)
{
    return names->size || names->failed ? op_frame_stage(frames, OP_FRAME_NAMES, 0, names) : 0;
}
