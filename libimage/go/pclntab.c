#include "libimage/go/pclntab.h"

#include "libutil/array.h"

#define MAGIC_GO_1_18 0xfffffff0
#define MAGIC_GO_1_20 0xfffffff1

enum {
    FLAG_TOP_FRAME = 1,
    FLAG_WRITES_SP = 2,
    FLAG_ASSEMBLY = 4,
    /* A function ends with two lists of offsets. These are the places of the ones that we use. */
    PCDATA_INLINE_INDEXES = 2,
    FUNCDATA_INLINED_CALLS = 3,
    /* A function whose value changes more often is cut there, which bounds the work for each. */
    VALUE_BYTES_LIMIT = 1 << 20,
    /* So many functions with inlined calls are checked before `funcdata` is believed. */
    FUNCDATA_CHECKS = 32,
};

static struct op_cursor from(struct op_cursor cursor, uint64_t offset)
{
    op_cursor_bytes(&cursor, offset);
    return cursor;
}

static uint32_t u32_at(struct op_cursor words, uint64_t index)
{
    op_cursor_bytes(&words, index * 4);
    return op_cursor_u32(&words);
}

bool op_go_table_parse(struct op_cursor bytes, struct op_go_table *table)
{
    struct op_cursor header = bytes;
    uint32_t magic = op_cursor_u32(&header);
    uint16_t padding = op_cursor_u16(&header);
    uint8_t instruction_size = op_cursor_u8(&header), word_size = op_cursor_u8(&header);
    if ((magic != MAGIC_GO_1_18 && magic != MAGIC_GO_1_20) || padding || !instruction_size ||
        (word_size != 4 && word_size != 8))
        return false;

    /* The words are two counts, one that not every version fills in, and the parts' offsets. */
    uint64_t words[8];
    for (size_t i = 0; i < OP_COUNT_OF(words); i++)
        words[i] = word_size == 8 ? op_cursor_u64(&header) : op_cursor_u32(&header);
    struct op_cursor names = from(bytes, words[3]);
    *table = (struct op_go_table){.function_count = words[0],
                                  .instruction_size = instruction_size,
                                  .has_start_lines = magic == MAGIC_GO_1_20,
                                  .names = op_cursor_take(&names, words[4] - words[3]),
                                  .unit_files = from(bytes, words[4]),
                                  .files = from(bytes, words[5]),
                                  .values = from(bytes, words[6]),
                                  .functions = from(bytes, words[7]),
                                  .funcdata = op_cursor_over(NULL, 0)};
    return !header.failed && !names.failed &&
           table->function_count < op_cursor_left(&table->functions) / 8;
}

const char *op_go_name(const struct op_go_table *table, uint32_t offset)
{
    struct op_cursor name = from(table->names, offset);
    return op_cursor_string(&name);
}

struct op_go_values op_go_values_start(const struct op_go_table *table,
                                       const struct op_go_function *function, uint32_t offset)
{
    /* An offset of 0 means that the function has no such values. */
    struct op_cursor rest = from(table->values, offset);
    size_t size = offset ? OP_MIN(op_cursor_left(&rest), VALUE_BYTES_LIMIT) : 0;
    return (struct op_go_values){.start = function->start,
                                 .end = function->start,
                                 .value = -1,
                                 .unread = op_cursor_take(&rest, size),
                                 .instruction_size = table->instruction_size};
}

bool op_go_values_next(struct op_go_values *values)
{
    /* Each pair is a change of the value and a length of code. No change ends the list, except in
     * the first pair, where it means a value of -1. */
    bool is_first = values->start == values->end;
    int64_t change = op_cursor_zigzag(&values->unread);
    uint64_t length = (uint32_t)op_cursor_uleb(&values->unread);
    if ((!change && !is_first) || !length || values->unread.failed)
        return false;
    values->value = (int32_t)((uint32_t)values->value + (uint32_t)change);
    values->start = values->end;
    values->end += length * values->instruction_size;
    return values->end > values->start;
}

/* Returns -1 where the function has no value. */
static int32_t value_at(const struct op_go_table *table, const struct op_go_function *function,
                        uint32_t offset, uint64_t address)
{
    struct op_go_values values = op_go_values_start(table, function, offset);
    while (op_go_values_next(&values))
        if (address < values.end)
            return values.value;
    return -1;
}

/* `functions` begins with a sorted pair of offsets for each function: its code's and its entry's.
 * One more pair marks the end of the code. */
static uint64_t start_of(const struct op_go_table *table, uint64_t index)
{
    return table->text + u32_at(table->functions, 2 * index);
}

bool op_go_function_get(const struct op_go_table *table, uint64_t index,
                        struct op_go_function *function)
{
    struct op_cursor entry = from(table->functions, u32_at(table->functions, 2 * index + 1));
    *function = (struct op_go_function){.start = table->text + op_cursor_u32(&entry)};
    function->name = op_cursor_u32(&entry);
    op_cursor_bytes(&entry, 8); /* the size of the arguments, and where deferred calls resume */
    function->frame_sizes = op_cursor_u32(&entry);
    function->file_numbers = op_cursor_u32(&entry);
    function->lines = op_cursor_u32(&entry);
    uint64_t pcdata_count = op_cursor_u32(&entry);
    function->first_file = op_cursor_u32(&entry);
    op_cursor_bytes(&entry, table->has_start_lines ? 5 : 1); /* the first line, and a role */
    uint8_t flags = op_cursor_u8(&entry);
    op_cursor_u8(&entry); /* padding */
    uint8_t funcdata_count = op_cursor_u8(&entry);

    function->is_top_frame = flags & FLAG_TOP_FRAME;
    function->writes_sp = flags & FLAG_WRITES_SP;
    function->is_assembly = flags & FLAG_ASSEMBLY;
    if (pcdata_count > PCDATA_INLINE_INDEXES)
        function->inline_indexes = u32_at(entry, PCDATA_INLINE_INDEXES);
    function->inlined_calls = funcdata_count > FUNCDATA_INLINED_CALLS
                                  ? u32_at(entry, pcdata_count + FUNCDATA_INLINED_CALLS)
                                  : UINT32_MAX;

    /* The frame sizes cover the code exactly. The next function begins only after some padding. */
    uint64_t limit = start_of(table, index + 1);
    struct op_go_values sizes = op_go_values_start(table, function, function->frame_sizes);
    while (sizes.end < limit && op_go_values_next(&sizes))
        continue;
    function->end = OP_MIN(sizes.end, limit);
    return !entry.failed && function->start == start_of(table, index) &&
           function->start < function->end;
}

bool op_go_function_at(const struct op_go_table *table, uint64_t address,
                       struct op_go_function *function)
{
    uint64_t low = 0, high = table->function_count;
    while (low < high) {
        uint64_t middle = low + (high - low) / 2;
        if (start_of(table, middle) <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low && op_go_function_get(table, low - 1, function) && address >= function->start &&
           address < function->end;
}

struct inlined_call {
    uint32_t name;
    uint64_t site; /* an address in the caller that has the line of the call */
};

static bool read_inlined_call(const struct op_go_table *table,
                              const struct op_go_function *function, int32_t index,
                              struct inlined_call *call)
{
    uint64_t size = table->has_start_lines ? 16 : 20, before_name = table->has_start_lines ? 4 : 12;
    struct op_cursor entry =
        from(table->funcdata, function->inlined_calls + (uint64_t)index * size + before_name);
    call->name = op_cursor_u32(&entry);
    call->site = function->start + op_cursor_u32(&entry);
    return !entry.failed && call->site < function->end;
}

static struct op_go_frame frame_at(const struct op_go_table *table,
                                   const struct op_go_function *function, uint32_t name,
                                   uint64_t address)
{
    struct op_go_frame frame = {.function = op_go_name(table, name)};
    int32_t number = value_at(table, function, function->file_numbers, address);
    int32_t line = value_at(table, function, function->lines, address);
    struct op_cursor file =
        from(table->files, u32_at(table->unit_files, function->first_file + (uint64_t)number));
    const char *path = op_cursor_string(&file);
    if (number >= 0 && line > 0 && *path) {
        frame.file = path;
        frame.line = (uint32_t)line;
    }
    return frame;
}

size_t op_go_frames(const struct op_go_table *table, const struct op_go_function *function,
                    uint64_t address, struct op_go_frame *frames, size_t limit)
{
    for (size_t count = 0; count < limit; count++) {
        int32_t index = value_at(table, function, function->inline_indexes, address);
        if (index < 0) {
            frames[count] = frame_at(table, function, function->name, address);
            return count + 1;
        }
        struct inlined_call call;
        if (!read_inlined_call(table, function, index, &call))
            break;
        frames[count] = frame_at(table, function, call.name, address);
        address = call.site;
    }
    return 0;
}

bool op_go_funcdata_fits(const struct op_go_table *table)
{
    size_t checked = 0;
    for (uint64_t i = 0; i < table->function_count && checked < FUNCDATA_CHECKS; i++) {
        struct op_go_function function;
        struct inlined_call call;
        if (!op_go_function_get(table, i, &function) || function.inlined_calls == UINT32_MAX)
            continue;
        /* The first inlined call is made by the function itself, and its name follows a NUL. */
        if (!read_inlined_call(table, &function, 0, &call) || !*op_go_name(table, call.name) ||
            (call.name && *op_go_name(table, call.name - 1)) ||
            value_at(table, &function, function.inline_indexes, call.site) >= 0)
            return false;
        checked += call.name != 0;
    }
    return checked > 0;
}
