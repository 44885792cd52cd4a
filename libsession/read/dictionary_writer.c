#include "libsession/read/dictionary.h"

#include "libsession/format/frame.h"
#include "libsession/write/encoder.h"

static void put_origin(struct op_buffer *out, const struct op_profile *profile,
                       const struct op_origin *origin)
{
    const struct op_profile_thread *thread = &profile->threads.items[origin->thread];
    op_buffer_uleb(out, thread->run);
    op_buffer_uleb(out, thread->pid);
    op_buffer_uleb(out, thread->tid);
    op_buffer_string(out, thread->app);
    op_buffer_string(out, thread->command);
    op_buffer_string(out, thread->cgroup);
    op_buffer_string(out, thread->container);
    op_buffer_uleb(out, origin->cpu);
    op_buffer_uleb(out, origin->event);
    op_buffer_uleb(out, origin->state);
}

static void put_image(struct op_buffer *out, const struct op_profile_image *image)
{
    op_buffer_uleb(out, image->type);
    op_buffer_uleb(out, image->kind);
    op_buffer_string(out, image->path);
    op_buffer_string(out, image->build_id);
    op_buffer_uleb(out, image->file_size);
    op_buffer_uleb(out, image->modified);
    op_buffer_uleb(out, image->pid);
    op_buffer_uleb(out, image->start);
    op_buffer_uleb(out, image->end);
}

static void put_bytes(struct op_buffer *out, struct op_bytes bytes)
{
    op_buffer_uleb(out, bytes.size);
    op_buffer_put(out, bytes.data, bytes.size);
}

static void put_symbol(struct op_buffer *out, const struct op_profile_symbol *symbol)
{
    op_buffer_uleb(out, symbol->image);
    op_buffer_u8(out, symbol->named);
    op_buffer_string(out, symbol->name);
    op_buffer_uleb(out, symbol->address);
    op_buffer_uleb(out, symbol->size);
    op_buffer_string(out, symbol->file);
    op_buffer_uleb(out, symbol->line);
    put_bytes(out, symbol->lines);
    put_bytes(out, symbol->code);
}

static void put_mapping(struct op_buffer *out, const struct op_profile_mapping *mapping)
{
    op_buffer_uleb(out, mapping->image);
    op_buffer_uleb(out, mapping->start);
    op_buffer_uleb(out, mapping->end);
    op_buffer_uleb(out, mapping->offset);
}

/* Frames are many, so the fields at the end that are 0 are left out. */
static void put_frame(struct op_buffer *out, const struct op_profile *profile,
                      const struct op_profile_frame *frame)
{
    uint64_t start = profile->symbols.items[frame->symbol].address;
    uint64_t fields[] = {frame->symbol,
                         (frame->address ? OP_FRAME_HAS_ADDRESS : 0) |
                             (frame->inlined ? OP_FRAME_IS_INLINED : 0),
                         frame->address ? frame->address - start : 0,
                         frame->line,
                         frame->mapping,
                         frame->runtime_address};
    size_t count = OP_COUNT_OF(fields);
    while (count > 1 && !fields[count - 1])
        count--;
    for (size_t i = 0; i < count; i++)
        op_buffer_uleb(out, fields[i]);
}

static void put_entry(struct op_buffer *out, const struct op_profile *profile,
                      const void *const *origins, enum op_dictionary_table table, size_t id)
{
    if (table == OP_DICTIONARY_RUNS)
        op_encode_run(out, &profile->runs.items[id]);
    else if (table == OP_DICTIONARY_EVENTS)
        op_encode_event(out, &profile->events.items[id]);
    else if (table == OP_DICTIONARY_ORIGINS)
        put_origin(out, profile, origins[id]);
    else if (table == OP_DICTIONARY_IMAGES)
        put_image(out, &profile->images.items[id]);
    else if (table == OP_DICTIONARY_SYMBOLS)
        put_symbol(out, &profile->symbols.items[id]);
    else if (table == OP_DICTIONARY_MAPPINGS)
        put_mapping(out, &profile->mappings.items[id]);
    else
        put_frame(out, profile, &profile->frames.items[id]);
}

void op_dictionary_put(struct op_buffer *out, const struct op_profile *profile,
                       const void *const *origins, size_t origin_count)
{
    const size_t counts[OP_DICTIONARY_TABLES] = {profile->runs.count,    profile->events.count,
                                                 origin_count,           profile->images.count,
                                                 profile->symbols.count, profile->mappings.count,
                                                 profile->frames.count};
    struct op_buffer entry = {0};
    for (enum op_dictionary_table table = 0; table < OP_DICTIONARY_TABLES; table++) {
        op_buffer_uleb(out, counts[table]);
        for (size_t id = 0; id < counts[table]; id++) {
            op_buffer_clear(&entry);
            put_entry(&entry, profile, origins, table, id);
            op_frame_put_block(out, &entry);
        }
    }
    op_buffer_free(&entry);
    op_buffer_uleb(out, profile->stacks.count - 1);
    for (size_t id = 1; id < profile->stacks.count; id++) {
        const struct op_profile_stack *stack = &profile->stacks.items[id];
        op_buffer_uleb(out, stack->caller ? id - stack->caller : 0);
        op_buffer_zigzag(out, (int64_t)stack->frame - stack[-1].frame);
    }
}
