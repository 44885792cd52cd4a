#include "libruntime/java/method.h"

#include "libutil/java_name.h"

enum {
    HAS_LINE_TABLE = 1, /* among a ConstMethod's flags */
    /* No more is read of what follows a method's bytecodes. No table of lines can be longer. */
    LINE_TABLE_LIMIT = 512 << 10,
};

uint32_t op_hotspot_read_number(const struct op_hotspot *vm, struct op_cursor *in)
{
    /* From JDK 20 on, each byte is one higher, so that none is zero. */
    uint32_t excess = vm->major >= 20, number = 0;
    for (unsigned i = 0; i < 5; i++) {
        uint8_t byte = op_cursor_u8(in);
        number += (byte - excess) << 6 * i;
        if (byte < 192)
            break;
    }
    return number;
}

/* Returns a signed number in two's complement. */
static uint32_t read_difference(const struct op_hotspot *vm, struct op_cursor *in)
{
    uint32_t number = op_hotspot_read_number(vm, in);
    return number >> 1 ^ -(number & 1);
}

static int compare_lines(const void *left, const void *right)
{
    const struct op_hotspot_line *a = left, *b = right;
    return OP_COMPARE(a->index, b->index) ?: OP_COMPARE(a->line, b->line);
}

static bool read_lines(const struct op_hotspot *vm, struct op_memory *memory, uint64_t constant,
                       struct op_hotspot_method *method)
{
    if (!(op_memory_u16(memory, constant + vm->fields.method.flags) & HAS_LINE_TABLE))
        return true;
    uint64_t start = method->bytecodes.start + method->bytecodes.size;
    uint64_t end =
        constant + 8 * (uint64_t)op_memory_u32(memory, constant + vm->fields.method.words);
    struct op_buffer table = {0};
    bool is_read =
        op_memory_append(memory, start, OP_MIN(end - start, (uint64_t)LINE_TABLE_LIMIT), &table);
    struct op_cursor in = op_cursor_over(table.data, table.size);
    struct op_hotspot_line line = {0};
    for (uint8_t byte; is_read && (byte = op_cursor_u8(&in));) {
        line.index += byte == 0xff ? read_difference(vm, &in) : byte >> 3u;
        line.line += byte == 0xff ? read_difference(vm, &in) : byte & 7u;
        is_read = !OP_ARRAY_APPEND(&method->lines, line);
    }
    op_buffer_free(&table);
    OP_ARRAY_SORT(&method->lines, compare_lines);
    return is_read;
}

uint32_t op_hotspot_line_at(const struct op_hotspot_method *method, uint32_t index)
{
    size_t end = 0;
    for (size_t high = method->lines.count; end < high;) {
        size_t middle = end + (high - end) / 2;
        if (method->lines.items[middle].index <= index)
            end = middle + 1;
        else
            high = middle;
    }
    return end ? method->lines.items[end - 1].line : 0;
}

static bool append_symbol(const struct op_hotspot *vm, struct op_memory *memory, uint64_t symbol,
                          struct op_buffer *text)
{
    uint16_t length = op_memory_u16(memory, symbol + vm->fields.symbol.length);
    return length && op_memory_append(memory, symbol + vm->fields.symbol.body, length, text);
}

/* Reads a pointer, and makes a guard of it. */
static uint64_t follow(struct op_memory *memory, uint64_t address, struct op_guard *guard)
{
    *guard = (struct op_guard){address, op_memory_u64(memory, address), sizeof(uint64_t)};
    return guard->value;
}

/* Appends the symbol that `slot` points to, and makes guards of that pointer and its last bytes.
 * Generated classes reuse each other's memory, and their names differ at the end. */
static bool append_guarded_symbol(const struct op_hotspot *vm, struct op_memory *memory,
                                  uint64_t slot, struct op_buffer *text, struct op_guard guards[2])
{
    uint64_t symbol = follow(memory, slot, &guards[0]);
    size_t before = text->size;
    if (!append_symbol(vm, memory, symbol, text) || text->failed)
        return false;
    size_t length = text->size - before, tail = OP_MIN(length, sizeof(uint64_t));
    guards[1] = (struct op_guard){symbol + vm->fields.symbol.body + length - tail, 0, tail};
    memcpy(&guards[1].value, text->data + text->size - tail, tail);
    return true;
}

/* Appends the class's signature as JVMTI has it, so that our agent gives the same name. */
static bool read_class_signature(const struct op_hotspot *vm, struct op_memory *memory,
                                 uint64_t class, struct op_buffer *text, struct op_guard guards[2])
{
    op_buffer_u8(text, 'L');
    if (!append_guarded_symbol(vm, memory, class + vm->fields.class.name, text, guards))
        return false;
    /* A hidden class has its address after a plus sign. */
    uint8_t *suffix = memmem(text->data, text->size, "+0x", 3);
    if (suffix)
        *suffix = '.';
    op_buffer_u8(text, ';');
    return true;
}

/* Returns the address of the entry of the constant pool whose index is at `index_address`. */
static uint64_t pool_entry(const struct op_hotspot *vm, struct op_memory *memory, uint64_t pool,
                           uint64_t index_address)
{
    uint64_t index = op_memory_u16(memory, index_address);
    return index ? pool + vm->fields.pool.size + 8 * index : 0;
}

static uint64_t find_source_entry(const struct op_hotspot *vm, struct op_memory *memory,
                                  uint64_t pool, uint64_t class)
{
    const struct op_hotspot_fields *fields = &vm->fields;
    if (fields->pool.source_file != OP_HOTSPOT_ABSENT)
        return pool_entry(vm, memory, pool, pool + fields->pool.source_file);
    if (fields->class.source_file != OP_HOTSPOT_ABSENT)
        return pool_entry(vm, memory, pool, class + fields->class.source_file);
    return 0;
}

bool op_hotspot_add_method(const struct op_hotspot *vm, struct op_memory *memory, uint64_t address,
                           struct op_description_writer *out, struct op_hotspot_method *method)
{
    const struct op_hotspot_fields *fields = &vm->fields;
    *method = (struct op_hotspot_method){0};
    uint64_t constant = follow(memory, address + fields->method.constant, &method->guards[0]);
    uint64_t pool = method->pool = op_memory_u64(memory, constant + fields->method.pool);
    uint64_t class = op_memory_u64(memory, pool + fields->pool.holder);
    uint64_t name_entry = pool_entry(vm, memory, pool, constant + fields->method.name);
    uint64_t signature_entry = pool_entry(vm, memory, pool, constant + fields->method.signature);
    uint64_t source_entry = find_source_entry(vm, memory, pool, class);
    method->bytecodes =
        (struct op_hotspot_bytecodes){constant + fields->method.header_size,
                                      op_memory_u16(memory, constant + fields->method.code_size)};

    enum {
        CLASS,
        NAME,
        SIGNATURE,
        SOURCE,
        FULL_NAME,
        PATH,
        TEXT_COUNT
    };
    struct op_buffer texts[TEXT_COUNT] = {0};
    bool is_read =
        read_class_signature(vm, memory, class, &texts[CLASS], &method->guards[3]) &&
        append_guarded_symbol(vm, memory, name_entry, &texts[NAME], &method->guards[1]) &&
        append_symbol(vm, memory, op_memory_u64(memory, signature_entry), &texts[SIGNATURE]) &&
        *op_buffer_text(&texts[SIGNATURE]) == '(' && read_lines(vm, memory, constant, method);
    if (is_read) {
        const char *class_signature = op_buffer_text(&texts[CLASS]);
        op_java_method_name(&texts[FULL_NAME], class_signature, op_buffer_text(&texts[NAME]),
                            op_buffer_text(&texts[SIGNATURE]));
        if (source_entry &&
            append_symbol(vm, memory, op_memory_u64(memory, source_entry), &texts[SOURCE]))
            op_java_source_path(&texts[PATH], class_signature, op_buffer_text(&texts[SOURCE]));
        method->function = op_description_add_function(out, op_buffer_text(&texts[FULL_NAME]),
                                                       op_buffer_text(&texts[PATH]),
                                                       op_hotspot_line_at(method, 0));
    }
    for (size_t i = 0; i < TEXT_COUNT; i++) {
        is_read &= !texts[i].failed;
        op_buffer_free(&texts[i]);
    }
    return is_read && !memory->failed;
}

bool op_hotspot_describe_method(const struct op_hotspot *vm, struct op_memory *memory,
                                const struct op_question *question,
                                struct op_description_writer *out)
{
    struct op_hotspot_method method;
    bool is_described =
        op_hotspot_add_method(vm, memory, question->address, out, &method) &&
        (!question->cookie ||
         op_memory_u64(memory, method.pool + vm->fields.pool.cache) == question->cookie);
    for (size_t i = 0; i < method.lines.count; i++) {
        const struct op_hotspot_line *line = &method.lines.items[i];
        /* Two rows at one position would stand for an inlined method. */
        if (i + 1 == method.lines.count || line[1].index != line->index)
            op_description_add_row(out, line->index, method.function, line->line);
    }
    memcpy(out->guards, method.guards, sizeof out->guards);
    op_buffer_put(&out->data, &method.bytecodes, sizeof method.bytecodes);
    OP_ARRAY_FREE(&method.lines);
    return is_described;
}
