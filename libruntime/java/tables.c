#include "libruntime/java/tables.h"

#include "libutil/array.h"

enum symbol {
    FIELDS,
    FIELD_STRIDE,
    FIELD_TYPE,
    FIELD_NAME,
    FIELD_OFFSET,
    FIELD_ADDRESS,
    TYPES,
    TYPE_STRIDE,
    TYPE_NAME,
    TYPE_SIZE,
};

static const char *const symbol_names[OP_HOTSPOT_SYMBOL_COUNT] = {
    [FIELDS] = "gHotSpotVMStructs",
    [FIELD_STRIDE] = "gHotSpotVMStructEntryArrayStride",
    [FIELD_TYPE] = "gHotSpotVMStructEntryTypeNameOffset",
    [FIELD_NAME] = "gHotSpotVMStructEntryFieldNameOffset",
    [FIELD_OFFSET] = "gHotSpotVMStructEntryOffsetOffset",
    [FIELD_ADDRESS] = "gHotSpotVMStructEntryAddressOffset",
    [TYPES] = "gHotSpotVMTypes",
    [TYPE_STRIDE] = "gHotSpotVMTypeEntryArrayStride",
    [TYPE_NAME] = "gHotSpotVMTypeEntryTypeNameOffset",
    [TYPE_SIZE] = "gHotSpotVMTypeEntrySizeOffset",
};

enum {
    /* No name in the tables, and no entry of them, is nearly this long. */
    NAME_LIMIT = 256,
    ENTRY_LIMIT = 256,
};

/* JDK 23 replaced a blob's pointers by offsets, and moved its debug information out of it. */
enum need {
    ALWAYS,
    BEFORE_23,
    SINCE_23,
    OPTIONAL
};

/* A field that was renamed has a row for each name. The name "" stands for the type's size. */
static const struct wanted {
    const char *type, *name;
    size_t member;
    enum need need;
} wanted[] = {
#define AT(member) offsetof(struct op_hotspot_fields, member)
    {"Abstract_VM_Version", "_vm_major_version", AT(version.major), ALWAYS},
    {"Abstract_VM_Version", "_vm_minor_version", AT(version.minor), ALWAYS},
    {"Abstract_VM_Version", "_vm_security_version", AT(version.security), ALWAYS},
    {"JVMFlag", "flags", AT(flag.all), ALWAYS},
    {"JVMFlag", "numFlags", AT(flag.count), ALWAYS},
    {"JVMFlag", "", AT(flag.size), ALWAYS},
    {"JVMFlag", "_name", AT(flag.name), ALWAYS},
    {"JVMFlag", "_addr", AT(flag.address), ALWAYS},
    {"CodeCache", "_heaps", AT(code.heaps), ALWAYS},
    {"CodeCache", "_low_bound", AT(code.low), ALWAYS},
    {"CodeCache", "_high_bound", AT(code.high), ALWAYS},
    {"StubRoutines", "_call_stub_return_address", AT(code.call_stub_return), ALWAYS},
    {"AbstractInterpreter", "_code", AT(code.interpreter), ALWAYS},
    {"GrowableArrayBase", "_len", AT(array.length), ALWAYS},
    {"GenericGrowableArray", "_len", AT(array.length), ALWAYS},
    {"GrowableArray<int>", "_data", AT(array.data), ALWAYS},
    {"CodeHeap", "_memory", AT(heap.memory), ALWAYS},
    {"CodeHeap", "_segmap", AT(heap.segment_map), ALWAYS},
    {"CodeHeap", "_log2_segment_size", AT(heap.segment_shift), ALWAYS},
    {"VirtualSpace", "_low_boundary", AT(heap.low), ALWAYS},
    {"VirtualSpace", "_high_boundary", AT(heap.high), ALWAYS},
    {"HeapBlock", "", AT(heap.block_size), ALWAYS},
    {"HeapBlock::Header", "_used", AT(heap.block_used), ALWAYS},
    {"StubQueue", "_stub_buffer", AT(queue.buffer), ALWAYS},
    {"StubQueue", "_buffer_limit", AT(queue.limit), ALWAYS},
    {"StubQueue", "_queue_end", AT(queue.end), ALWAYS},
    {"InterpreterCodelet", "_size", AT(queue.codelet_size), ALWAYS},
    {"InterpreterCodelet", "_description", AT(queue.codelet_description), ALWAYS},
    {"CodeBlob", "_name", AT(blob.name), ALWAYS},
    {"CodeBlob", "_frame_size", AT(blob.frame_size), ALWAYS},
    {"CodeBlob", "_data_offset", AT(blob.data_offset), ALWAYS},
    {"CodeBlob", "_code_begin", AT(blob.code_begin), BEFORE_23},
    {"CodeBlob", "_code_end", AT(blob.code_end), BEFORE_23},
    {"CodeBlob", "_code_offset", AT(blob.code_offset), SINCE_23},
    {"CodeBlob", "_mutable_data", AT(blob.mutable_data), OPTIONAL},
    {"CodeBlob", "_relocation_size", AT(blob.relocation_size), SINCE_23},
    {"nmethod", "_method", AT(nmethod.method), ALWAYS},
    {"CompiledMethod", "_method", AT(nmethod.method), ALWAYS},
    {"nmethod", "_compile_id", AT(nmethod.compile_id), ALWAYS},
    {"nmethod", "_orig_pc_offset", AT(nmethod.original_pc_offset), ALWAYS},
    {"nmethod", "_stub_offset", AT(nmethod.stub_offset), ALWAYS},
    {"nmethod", "_osr_entry_point", AT(nmethod.osr_entry), ALWAYS},
    {"nmethod", "_verified_entry_point", AT(nmethod.verified_entry), BEFORE_23},
    {"nmethod", "_verified_entry_offset", AT(nmethod.verified_entry_offset), SINCE_23},
    {"CompiledMethod", "_deopt_handler_begin", AT(nmethod.deopt_handler), BEFORE_23},
    {"CompiledMethod", "_deopt_mh_handler_begin", AT(nmethod.deopt_mh_handler), BEFORE_23},
    {"nmethod", "_deopt_handler_offset", AT(nmethod.deopt_offset), SINCE_23},
    {"nmethod", "_deopt_mh_handler_offset", AT(nmethod.deopt_mh_offset), SINCE_23},
    {"CompiledMethod", "_scopes_data_begin", AT(nmethod.scopes), BEFORE_23},
    {"nmethod", "_scopes_data_offset", AT(nmethod.scopes_offset), SINCE_23},
    {"nmethod", "_scopes_pcs_offset", AT(nmethod.pcs_offset), ALWAYS},
    {"nmethod", "_dependencies_offset", AT(nmethod.dependencies_offset), BEFORE_23},
    {"nmethod", "_metadata_offset", AT(nmethod.metadata_offset), OPTIONAL},
    {"nmethod", "_immutable_data", AT(nmethod.immutable_data), SINCE_23},
    {"nmethod", "_immutable_data_size", AT(nmethod.immutable_size), SINCE_23},
    {"PcDesc", "", AT(pc.size), ALWAYS},
    {"PcDesc", "_pc_offset", AT(pc.offset), ALWAYS},
    {"PcDesc", "_scope_decode_offset", AT(pc.scope), ALWAYS},
    {"Method", "_constMethod", AT(method.constant), ALWAYS},
    {"ConstMethod", "", AT(method.header_size), ALWAYS},
    {"ConstMethod", "_constMethod_size", AT(method.words), ALWAYS},
    {"ConstMethod", "_constants", AT(method.pool), ALWAYS},
    {"ConstMethod", "_flags._flags", AT(method.flags), ALWAYS},
    {"ConstMethod", "_flags", AT(method.flags), ALWAYS},
    {"ConstMethod", "_code_size", AT(method.code_size), ALWAYS},
    {"ConstMethod", "_name_index", AT(method.name), ALWAYS},
    {"ConstMethod", "_signature_index", AT(method.signature), ALWAYS},
    {"ConstantPool", "", AT(pool.size), ALWAYS},
    {"ConstantPool", "_pool_holder", AT(pool.holder), ALWAYS},
    {"ConstantPool", "_cache", AT(pool.cache), ALWAYS},
    {"ConstantPool", "_source_file_name_index", AT(pool.source_file), OPTIONAL},
    {"Klass", "_name", AT(class.name), ALWAYS},
    {"InstanceKlass", "_source_file_name_index", AT(class.source_file), OPTIONAL},
    {"Symbol", "_length", AT(symbol.length), ALWAYS},
    {"Symbol", "_body", AT(symbol.body), ALWAYS},
#undef AT
};

int op_hotspot_find_tables(struct op_elf *elf, struct op_hotspot_file *file, struct op_error *error)
{
    struct op_elf_symbol symbol;
    for (size_t i = 0; i < OP_HOTSPOT_SYMBOL_COUNT; i++) {
        if (op_elf_find_symbol(elf, symbol_names[i], &symbol))
            return op_fail(error, -ENOTSUP, "it does not export %s", symbol_names[i]);
        file->symbols[i] = symbol.address;
    }
    if (!op_elf_find_symbol(elf, "_ZN12StubCodeDesc5_listE", &symbol))
        file->stub_list = symbol.address;
    return 0;
}

struct reader {
    struct op_memory *memory;
    struct op_hotspot_fields *fields;
    uint64_t symbols[OP_HOTSPOT_SYMBOL_COUNT]; /* the variables' values */
    uint64_t type_address;                     /* of the name in `type` */
    struct op_buffer type, name;
};

static const char *read_name(struct op_memory *memory, uint64_t address, struct op_buffer *name)
{
    op_buffer_clear(name);
    op_memory_append_string(memory, address, NAME_LIMIT, name);
    return op_buffer_text(name);
}

/* Returns whether anything is wanted of the type that is named at `address`. */
static bool select_type(struct reader *reader, uint64_t address)
{
    if (address != reader->type_address)
        read_name(reader->memory, address, &reader->type);
    reader->type_address = address;
    for (size_t i = 0; i < OP_COUNT_OF(wanted); i++) {
        if (!strcmp(wanted[i].type, op_buffer_text(&reader->type)))
            return true;
    }
    return false;
}

static void store(struct reader *reader, const char *name, uint64_t value)
{
    for (size_t i = 0; i < OP_COUNT_OF(wanted); i++) {
        if (!strcmp(wanted[i].name, name) && !strcmp(wanted[i].type, op_buffer_text(&reader->type)))
            memcpy((char *)reader->fields + wanted[i].member, &value, sizeof value);
    }
}

static uint64_t column(struct reader *reader, uint64_t entry, enum symbol offset)
{
    return op_memory_u64(reader->memory, entry + reader->symbols[offset]);
}

static void read_fields(struct reader *reader)
{
    uint64_t type;
    for (uint64_t entry = reader->symbols[FIELDS]; (type = column(reader, entry, FIELD_TYPE));
         entry += reader->symbols[FIELD_STRIDE]) {
        if (select_type(reader, type))
            store(reader,
                  read_name(reader->memory, column(reader, entry, FIELD_NAME), &reader->name),
                  column(reader, entry, FIELD_ADDRESS) ?: column(reader, entry, FIELD_OFFSET));
    }
}

static void read_sizes(struct reader *reader)
{
    uint64_t type;
    for (uint64_t entry = reader->symbols[TYPES]; (type = column(reader, entry, TYPE_NAME));
         entry += reader->symbols[TYPE_STRIDE]) {
        if (select_type(reader, type))
            store(reader, "", column(reader, entry, TYPE_SIZE));
    }
}

bool op_hotspot_read_tables(const struct op_hotspot_file *file, uint64_t bias,
                            struct op_memory *memory, struct op_hotspot_fields *fields)
{
    struct reader reader = {.memory = memory, .fields = fields};
    memset(fields, 0xff, sizeof *fields);
    for (size_t i = 0; i < OP_HOTSPOT_SYMBOL_COUNT; i++)
        reader.symbols[i] = op_memory_u64(memory, file->symbols[i] + bias);
    /* The library's constructors set the strides, so they are zero until it has been loaded. */
    if (reader.symbols[FIELD_STRIDE] - 1 >= ENTRY_LIMIT ||
        reader.symbols[TYPE_STRIDE] - 1 >= ENTRY_LIMIT)
        return false;
    read_fields(&reader);
    read_sizes(&reader);
    bool is_whole = !memory->failed && !reader.type.failed && !reader.name.failed;
    op_buffer_free(&reader.type);
    op_buffer_free(&reader.name);
    return is_whole;
}

int op_hotspot_check_fields(const struct op_hotspot_fields *fields, struct op_error *error)
{
    enum need era = fields->blob.code_begin == OP_HOTSPOT_ABSENT ? SINCE_23 : BEFORE_23;
    for (const struct wanted *row = wanted; row < wanted + OP_COUNT_OF(wanted); row++) {
        uint64_t value;
        memcpy(&value, (const char *)fields + row->member, sizeof value);
        if (value == OP_HOTSPOT_ABSENT && (row->need == ALWAYS || row->need == era))
            return op_fail(error, -ENOTSUP, "its layout is unknown: its tables lack %s%s%s",
                           row->type, *row->name ? "::" : "", row->name);
    }
    if (fields->nmethod.metadata_offset == OP_HOTSPOT_ABSENT &&
        fields->blob.mutable_data == OP_HOTSPOT_ABSENT)
        return op_fail(error, -ENOTSUP,
                       "its layout is unknown: its tables lack CodeBlob::_mutable_data");
    return 0;
}
