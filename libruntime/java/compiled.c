/*
 * A compiled method's debug information is an array of PcDescs. Each gives an offset in the code,
 * and the scope of the instructions that end there. A scope is a method, a bytecode index, and the
 * scope of the caller into which that method was inlined.
 */
#include "libruntime/java/compiled.h"

#include "libruntime/java/code_cache.h"
#include "libruntime/java/frame_heights.h"
#include "libruntime/java/method.h"
#include "libutil/table.h"

enum {
    /* Once a description has this many rows or bytes of names, the rest of its code gets only the
     * outermost method. That keeps it within OP_DESCRIPTION_LIMIT and the budget of reads. */
    ROW_LIMIT = 24000,
    NAME_BYTES_LIMIT = 128 << 10,
    METHOD_LIMIT = 1000,
    /* A longer chain of inlined methods is taken for damage. HotSpot stops far short of it. */
    DEPTH_LIMIT = 256,
};

/* Where the parts of a compiled method are. */
struct parts {
    uint64_t pcs, pcs_end, scopes, scopes_end, metadata;
    uint64_t verified_entry;
};

struct compilation {
    const struct op_hotspot *vm;
    struct op_memory *memory;
    struct op_description_writer *out;
    uint64_t blob;
    struct parts parts;
    struct op_hotspot_compiled header;
    struct op_buffer code, pcs, scopes;
    OP_ARRAY(struct op_hotspot_method) methods; /* the first is the compiled method itself */
    struct op_table by_address, by_index;       /* each gives one more than an index in `methods` */
};

static uint64_t pointer_at(struct compilation *compilation, uint64_t field)
{
    return op_memory_u64(compilation->memory, compilation->blob + field);
}

static uint32_t number_at(struct compilation *compilation, uint64_t field)
{
    return op_memory_u32(compilation->memory, compilation->blob + field);
}

static void find_parts_before_23(struct compilation *compilation)
{
    const struct op_hotspot_fields *fields = &compilation->vm->fields;
    struct parts *parts = &compilation->parts;
    uint64_t blob = compilation->blob;
    parts->metadata = blob + number_at(compilation, fields->nmethod.metadata_offset);
    parts->scopes = pointer_at(compilation, fields->nmethod.scopes);
    parts->scopes_end = parts->pcs = blob + number_at(compilation, fields->nmethod.pcs_offset);
    parts->pcs_end = blob + number_at(compilation, fields->nmethod.dependencies_offset);
    parts->verified_entry = pointer_at(compilation, fields->nmethod.verified_entry);
    compilation->header.deopt_handlers[0] = pointer_at(compilation, fields->nmethod.deopt_handler);
    compilation->header.deopt_handlers[1] =
        pointer_at(compilation, fields->nmethod.deopt_mh_handler);
}

static void find_parts_since_23(struct compilation *compilation)
{
    const struct op_hotspot_fields *fields = &compilation->vm->fields;
    struct op_memory *memory = compilation->memory;
    struct parts *parts = &compilation->parts;
    uint64_t blob = compilation->blob;
    uint64_t data = pointer_at(compilation, fields->nmethod.immutable_data);
    parts->pcs = data + number_at(compilation, fields->nmethod.pcs_offset);
    parts->scopes = parts->pcs_end = data + number_at(compilation, fields->nmethod.scopes_offset);
    parts->scopes_end = data + number_at(compilation, fields->nmethod.immutable_size);
    if (fields->blob.mutable_data != OP_HOTSPOT_ABSENT)
        parts->metadata = pointer_at(compilation, fields->blob.mutable_data) +
                          number_at(compilation, fields->blob.relocation_size);
    else
        parts->metadata = blob + number_at(compilation, fields->blob.data_offset) +
                          op_memory_u16(memory, blob + fields->nmethod.metadata_offset);
    parts->verified_entry = compilation->header.code_start +
                            op_memory_u16(memory, blob + fields->nmethod.verified_entry_offset);
    compilation->header.deopt_handlers[0] =
        blob + number_at(compilation, fields->nmethod.deopt_offset);
    compilation->header.deopt_handlers[1] =
        blob + number_at(compilation, fields->nmethod.deopt_mh_offset);
}

static bool read_parts(struct compilation *compilation)
{
    const struct op_hotspot *vm = compilation->vm;
    const struct parts *parts = &compilation->parts;
    struct op_memory *memory = compilation->memory;
    compilation->header.code_start =
        op_hotspot_read_code(vm, memory, compilation->blob, &compilation->code);
    compilation->header.original_pc_offset =
        number_at(compilation, vm->fields.nmethod.original_pc_offset);
    if (vm->fields.blob.code_begin != OP_HOTSPOT_ABSENT)
        find_parts_before_23(compilation);
    else
        find_parts_since_23(compilation);
    return compilation->header.code_start &&
           op_memory_append(memory, parts->pcs, parts->pcs_end - parts->pcs, &compilation->pcs) &&
           op_memory_append(memory, parts->scopes, parts->scopes_end - parts->scopes,
                            &compilation->scopes);
}

struct pc_record {
    uint32_t offset, scope;
};

static uint32_t field_of(struct op_cursor record, uint64_t offset)
{
    op_cursor_bytes(&record, offset);
    return op_cursor_u32(&record);
}

/* Finds the next PcDesc that lies within the code. The first and the last one never do. */
static bool next_record(const struct compilation *compilation, struct op_cursor *pcs,
                        struct pc_record *record)
{
    const struct op_hotspot_fields *fields = &compilation->vm->fields;
    while (fields->pc.size && op_cursor_left(pcs)) {
        struct op_cursor bytes = op_cursor_take(pcs, fields->pc.size);
        *record = (struct pc_record){field_of(bytes, fields->pc.offset),
                                     field_of(bytes, fields->pc.scope)};
        if (record->scope && record->offset < compilation->code.size)
            return true;
    }
    return false;
}

/* Writes the description's data. */
static bool add_frame_heights(struct compilation *compilation)
{
    const struct op_hotspot *vm = compilation->vm;
    struct op_hotspot_compiled *header = &compilation->header;
    size_t size = compilation->code.size;
    uint8_t *marks = calloc(size, 1);
    if (!marks)
        return false;
    struct pc_record record;
    for (struct op_cursor pcs = op_cursor_over(compilation->pcs.data, compilation->pcs.size);
         next_record(compilation, &pcs, &record);)
        marks[record.offset] = OP_HOTSPOT_MARK_RECORDED;
    const uint64_t entries[] = {header->code_start, compilation->parts.verified_entry,
                                pointer_at(compilation, vm->fields.nmethod.osr_entry)};
    for (size_t i = 0; i < OP_COUNT_OF(entries); i++) {
        if (entries[i] - header->code_start < size)
            marks[entries[i] - header->code_start] = OP_HOTSPOT_MARK_ENTRY;
    }

    uint64_t stubs = compilation->blob + number_at(compilation, vm->fields.nmethod.stub_offset);
    struct op_hotspot_code code = {
        compilation->code.data, marks, size, stubs - header->code_start,
        op_hotspot_frame_size(vm, compilation->memory, compilation->blob)};
    struct op_buffer heights = {0}, returns = {0};
    bool is_found = op_hotspot_find_heights(&code, &heights, &returns);
    header->height_count = (uint32_t)(heights.size / sizeof(struct op_hotspot_height));
    header->return_count = (uint32_t)(returns.size / sizeof(uint32_t));
    op_buffer_put(&compilation->out->data, header, sizeof *header);
    op_buffer_put(&compilation->out->data, heights.data, heights.size);
    op_buffer_put(&compilation->out->data, returns.data, returns.size);
    op_buffer_free(&heights);
    op_buffer_free(&returns);
    free(marks);
    return is_found;
}

/* Returns one more than the method's index in `methods`, or 0. */
static uint64_t find_method(struct compilation *compilation, uint64_t address)
{
    uint64_t known = op_table_get(&compilation->by_address, address, 0);
    if (known)
        return known;
    struct op_hotspot_method *method = OP_ARRAY_PUSH(&compilation->methods);
    if (!method ||
        !op_hotspot_add_method(compilation->vm, compilation->memory, address, compilation->out,
                               method) ||
        op_table_put(&compilation->by_address, address, 0, compilation->methods.count))
        return 0;
    return compilation->methods.count;
}

/* Returns the method that a scope gives by its `index` in the metadata, from 1, or NULL. */
static const struct op_hotspot_method *method_of_scope(struct compilation *compilation,
                                                       uint64_t index)
{
    uint64_t known = op_table_get(&compilation->by_index, index, 0);
    if (!known) {
        uint64_t slot = compilation->parts.metadata + 8 * (index - 1);
        known = find_method(compilation, op_memory_u64(compilation->memory, slot));
        if (!known || op_table_put(&compilation->by_index, index, 0, known))
            return NULL;
    }
    return &compilation->methods.items[known - 1];
}

/* Adds the rows of a scope and of those around it. */
static bool add_scopes(struct compilation *compilation, uint32_t position, uint32_t scope)
{
    const struct op_hotspot *vm = compilation->vm;
    struct op_description_writer *out = compilation->out;
    bool is_full = out->row_count > ROW_LIMIT || out->functions.size > NAME_BYTES_LIMIT ||
                   compilation->methods.count > METHOD_LIMIT;
    for (unsigned depth = 0; scope; depth++) {
        struct op_cursor in = op_cursor_over(compilation->scopes.data, compilation->scopes.size);
        op_cursor_bytes(&in, scope);
        scope = op_hotspot_read_number(vm, &in);
        uint32_t index = op_hotspot_read_number(vm, &in);
        /* This is one more than the bytecode index, and 0 at the method's entry. */
        uint32_t bytecode = op_hotspot_read_number(vm, &in);
        if (in.failed || depth == DEPTH_LIMIT)
            return false;
        if (is_full && scope)
            continue;
        const struct op_hotspot_method *method = method_of_scope(compilation, index);
        if (!method)
            return false;
        op_description_add_row(out, position, method->function,
                               op_hotspot_line_at(method, bytecode - !!bytecode));
    }
    return true;
}

static bool add_rows(struct compilation *compilation)
{
    struct op_description_writer *out = compilation->out;
    if (!find_method(compilation, pointer_at(compilation, compilation->vm->fields.nmethod.method)))
        return false;
    op_description_add_row(out, 0, 0, op_hotspot_line_at(&compilation->methods.items[0], 0));
    struct pc_record record, last = {.offset = 1};
    for (struct op_cursor pcs = op_cursor_over(compilation->pcs.data, compilation->pcs.size);
         next_record(compilation, &pcs, &record);) {
        if (record.offset <= last.offset)
            continue;
        if (record.scope != last.scope && !add_scopes(compilation, last.offset, record.scope))
            return false;
        last = record;
    }
    /* What follows the last record belongs to no particular line. */
    op_description_add_row(out, last.offset, 0, 0);
    return true;
}

static bool is_unchanged(struct compilation *compilation, const struct op_question *question)
{
    return op_hotspot_blob_is_in_use(compilation->vm, compilation->memory, compilation->blob) &&
           number_at(compilation, compilation->vm->fields.nmethod.compile_id) == question->cookie;
}

bool op_hotspot_describe_compiled(const struct op_hotspot *vm, struct op_memory *memory,
                                  const struct op_question *question,
                                  struct op_description_writer *out)
{
    struct compilation compilation = {
        .vm = vm, .memory = memory, .out = out, .blob = question->address};
    bool is_described = is_unchanged(&compilation, question) && read_parts(&compilation) &&
                        add_frame_heights(&compilation) && add_rows(&compilation) &&
                        is_unchanged(&compilation, question) && !memory->failed;
    out->trust = OP_TRUST_FOR_EVER; /* The cookie is the compilation's number, which is unique. */
    for (size_t i = 0; i < compilation.methods.count; i++)
        OP_ARRAY_FREE(&compilation.methods.items[i].lines);
    OP_ARRAY_FREE(&compilation.methods);
    op_table_free(&compilation.by_address);
    op_table_free(&compilation.by_index);
    op_buffer_free(&compilation.code);
    op_buffer_free(&compilation.pcs);
    op_buffer_free(&compilation.scopes);
    return is_described;
}
