#include "libruntime/js/code.h"

#include "libruntime/js/frame_states.h"
#include "libutil/array.h"

enum {
    /* No more than this is searched for the start of the code, so what lies further into a larger
     * function stays unnamed. */
    CODE_SEARCH_LIMIT = 1 << 20,
    STREAM_CODE = 8,
    KIND_MASK = 15,
    WRAPPED_SHARED = 8,
    /* A function with more inlined calls than this has only its own name. */
    INLINED_CALL_LIMIT = 1024,
    /* A description has at most this many rows. The code after them has no line. */
    ROW_LIMIT = 40000,
    BYTECODE_COUNT_LIMIT = 256,
};

struct code {
    uint64_t start;
    uint64_t holder; /* the object that holds the machine code */
    uint64_t object; /* the Code, which up to V8 10 is the same */
    uint32_t size, kind;
};

static uint32_t read_int(struct op_v8_heap *heap, uint64_t object, uint64_t offset)
{
    return op_memory_u32(heap->memory, object - OP_V8_TAG + offset);
}

static bool open_code(struct op_v8_heap *heap, uint64_t start, struct code *code)
{
    const struct op_v8_version *version = heap->version;
    const uint16_t *types = heap->file->constants;
    *code = (struct code){.start = start, .holder = start - version->instructions + OP_V8_TAG};
    code->object = code->holder;
    if (!op_v8_is(heap, code->holder, OP_V8_INSTRUCTIONS))
        return false;
    if (types[OP_V8_INSTRUCTIONS] != types[OP_V8_CODE]) {
        code->object = op_v8_field(heap, code->holder, STREAM_CODE);
        /* The start is the last word before the flags. */
        if (!op_v8_is(heap, code->object, OP_V8_CODE) ||
            op_v8_field(heap, code->object, version->code_flags / 8 * 8 - 8) != start)
            return false;
    }
    code->size = read_int(heap, code->object, version->code_size);
    code->kind = read_int(heap, code->object, version->code_flags) & KIND_MASK;
    return true;
}

/* Guards the first field of the holder: the Code or, up to V8 10, a table that is the Code's own.
 */
static void guard_holder(struct op_v8_heap *heap, const struct code *code,
                         struct op_description_writer *out)
{
    uint64_t value =
        code->object == code->holder ? op_v8_field(heap, code->holder, STREAM_CODE) : code->object;
    op_description_add_guard(out, code->holder - OP_V8_TAG + STREAM_CODE, 8, value);
}

/* Goes back from the address to the nearest word that is the map of an object with machine code. */
uint64_t op_v8_locate_code(struct op_v8_heap *heap, uint64_t address,
                           struct op_description_writer *out)
{
    uint64_t words[OP_V8_PAGE_SIZE / 8], page = 0;
    for (uint64_t start = address; address - start < CODE_SEARCH_LIMIT;
         start -= OP_V8_CODE_ALIGNMENT) {
        uint64_t header = start - heap->version->instructions;
        if (!page || header < page) {
            page = header & ~(sizeof words - 1);
            if (!op_memory_read(heap->memory, page, words, sizeof words))
                return 0;
        }
        if (!op_v8_map_is(heap, words[header % sizeof words / 8], OP_V8_INSTRUCTIONS))
            continue;
        struct code code;
        if (!open_code(heap, start, &code) || address - start >= code.size)
            return 0;
        guard_holder(heap, &code, out);
        op_description_add_guard(out, code.object - OP_V8_TAG + heap->version->code_size, 4,
                                 code.size);
        return start;
    }
    return 0;
}

/* A place in a script, packed as V8 does. It lies in the function of an inlined call, or in none.
 */
static uint32_t script_offset_of(uint64_t position)
{
    return (uint32_t)(position >> 1 & 0x3fffffff) - 1;
}

static uint32_t call_of(uint64_t position)
{
    return position >> 31 & 0xffff; /* plus one */
}

/* Reads a table of source positions, whose entries are differences from the one before. */
struct positions {
    struct op_buffer table;
    struct op_cursor in;
    unsigned flag_bits;
    uint64_t offset, position; /* of the current entry; the offset is in the code, plus one */
};

static void open_positions(struct op_v8_heap *heap, uint64_t table, struct positions *positions)
{
    *positions = (struct positions){.flag_bits = heap->version->position_flag_bits % 8};
    if (op_v8_append_bytes(heap, table, &positions->table))
        positions->in = op_cursor_over(positions->table.data, positions->table.size);
}

/* Returns the offset of the next entry, plus one, or UINT64_MAX. */
static uint64_t peek_offset(const struct positions *positions)
{
    struct op_cursor in = positions->in;
    uint64_t offset = positions->offset + (op_cursor_uleb(&in) >> positions->flag_bits);
    return in.failed || offset > INT32_MAX ? UINT64_MAX : offset;
}

/* Moves to the last entry at or before an offset in the code. */
static void advance_to(struct positions *positions, uint64_t offset)
{
    for (uint64_t next; (next = peek_offset(positions)) <= offset + 1;) {
        op_cursor_uleb(&positions->in);
        positions->offset = next;
        positions->position += (uint64_t)op_cursor_zigzag(&positions->in);
    }
}

/* Moves to the next offset that has an entry, and returns it. Returns false at the table's end. */
static bool next_position(struct positions *positions, uint32_t *offset)
{
    uint64_t next = peek_offset(positions);
    if (next == UINT64_MAX)
        return false;
    *offset = next ? (uint32_t)next - 1 : 0;
    advance_to(positions, *offset);
    return true;
}

/* A function whose code has been compiled into the code at hand. The first is that code's own. */
struct call {
    struct op_v8_function function;
    uint64_t position; /* of the call, in the caller */
};

struct rows {
    struct op_description_writer *out;
    const struct call *calls;
    uint32_t call_count;
    uint32_t last_call, last_line, count;
};

static uint32_t line_of(const struct rows *rows, uint64_t position)
{
    /* The lowest bit marks a place in the source of V8 itself. */
    return position & 1 ? 0
                        : op_v8_line_at(rows->calls[call_of(position)].function.lines,
                                        script_offset_of(position));
}

/* Adds the chain of inlined functions at an offset, unless it is the same as before. */
static void add_rows(struct rows *rows, uint32_t offset, uint64_t position)
{
    if (rows->count > ROW_LIMIT)
        return;
    if (call_of(position) >= rows->call_count || rows->count == ROW_LIMIT)
        position = 0;
    uint32_t call = call_of(position), line = line_of(rows, position);
    if (rows->count && rows->count < ROW_LIMIT && call == rows->last_call &&
        line == rows->last_line)
        return;
    rows->last_call = call;
    rows->last_line = line;
    bool is_last = rows->count == ROW_LIMIT;
    /* read_calls() has made sure that a caller comes before its callee. */
    for (;; position = rows->calls[call].position) {
        call = call_of(position);
        op_description_add_row(rows->out, offset, rows->calls[call].function.index,
                               line_of(rows, position));
        rows->count += is_last || rows->count < ROW_LIMIT;
        if (!call)
            return;
    }
}

static void add_table(struct op_v8_heap *heap, uint64_t table, uint32_t base, struct rows *rows)
{
    struct positions positions;
    open_positions(heap, table, &positions);
    for (uint32_t offset; next_position(&positions, &offset);)
        add_rows(rows, base + offset, positions.position);
    op_buffer_free(&positions.table);
}

static bool add_owner(struct op_v8_objects *objects, uint64_t bytecode, uint64_t hint,
                      struct op_description_writer *out, struct call *owner)
{
    uint64_t shared = op_v8_find_owner(&objects->heap, &objects->owners, bytecode, hint, out);
    return shared &&
           op_v8_add_function(&objects->heap, &objects->scripts, shared, out, &owner->function);
}

bool op_v8_describe_bytecode(struct op_v8_objects *objects, const struct op_question *question,
                             struct op_description_writer *out)
{
    struct op_v8_heap *heap = &objects->heap;
    uint64_t bytecode = question->address;
    struct call owner = {0};
    if (!add_owner(objects, bytecode, question->hint, out, &owner))
        return false;
    uint32_t base = heap->version->bytecode_data - OP_V8_TAG;
    /* A function that is being entered is one byte before its first bytecode. */
    struct op_v8_bytecode offsets = {base - 1, (uint64_t)base + op_v8_length(heap, bytecode)};
    op_buffer_put(&out->data, &offsets, sizeof offsets);
    add_table(heap, op_v8_field(heap, bytecode, heap->version->bytecode_positions), base,
              &(struct rows){.out = out, .calls = &owner, .call_count = 1});
    return true;
}

/* Steps over one bytecode. The first two of all are prefixes that widen the next one's operands. */
static void skip_bytecode(struct op_cursor *bytecodes, const uint8_t *sizes, size_t count)
{
    size_t opcode = op_cursor_u8(bytecodes), row = 0;
    if (opcode < 2) {
        row = opcode + 1;
        opcode = op_cursor_u8(bytecodes);
    }
    op_cursor_bytes(bytecodes, opcode < count ? sizes[row * count + opcode] - 1U : UINT64_MAX);
}

/* Sparkplug's table has the size of each bytecode's machine code, which begins at `offset`. */
static void add_baseline_rows(struct op_v8_heap *heap, uint64_t bytecode, struct op_cursor table,
                              uint64_t offset, struct rows *rows)
{
    uint8_t sizes[3 * BYTECODE_COUNT_LIMIT];
    size_t count = heap->file->bytecode_count;
    struct op_buffer bytes = {0};
    struct positions positions;
    open_positions(heap, op_v8_field(heap, bytecode, heap->version->bytecode_positions),
                   &positions);
    if (count && count <= BYTECODE_COUNT_LIMIT &&
        op_memory_read(heap->memory, heap->file->bytecode_sizes + heap->bias, sizes, 3 * count) &&
        op_memory_append(heap->memory, bytecode - OP_V8_TAG + heap->version->bytecode_data,
                         op_v8_length(heap, bytecode), &bytes)) {
        struct op_cursor bytecodes = op_cursor_over(bytes.data, bytes.size);
        while (op_cursor_left(&bytecodes) && op_cursor_left(&table) && offset <= INT32_MAX) {
            uint32_t size = (uint32_t)op_cursor_uleb(&table);
            advance_to(&positions, bytes.size - op_cursor_left(&bytecodes));
            if (size)
                add_rows(rows, (uint32_t)offset, positions.position);
            offset += size;
            skip_bytecode(&bytecodes, sizes, count);
        }
    }
    op_buffer_free(&bytes);
    op_buffer_free(&positions.table);
}

static bool describe_baseline(struct op_v8_objects *objects, const struct code *code, uint64_t hint,
                              struct op_description_writer *out)
{
    struct op_v8_heap *heap = &objects->heap;
    uint64_t bytecode = op_v8_bytecode_of(heap, code->object);
    struct op_buffer table = {0};
    struct call owner = {0};
    bool found = add_owner(objects, bytecode, hint, out, &owner) &&
                 op_v8_append_bytes(
                     heap, op_v8_field(heap, code->object, heap->version->code_positions), &table);
    struct op_cursor in = op_cursor_over(table.data, table.size);
    uint64_t prologue_size = op_cursor_uleb(&in);
    if (found)
        add_baseline_rows(heap, bytecode, in, prologue_size,
                          &(struct rows){.out = out, .calls = &owner, .call_count = 1});
    op_buffer_free(&table);
    return found;
}

/* Reads the inlined calls into calls[1] and on. Returns how many calls there are in all. */
static uint32_t read_calls(struct op_v8_objects *objects, uint64_t deopt, struct call *calls,
                           struct op_description_writer *out)
{
    struct op_v8_heap *heap = &objects->heap;
    uint64_t literals = op_v8_element(heap, deopt, heap->version->deopt_literals);
    struct op_buffer table = {0};
    op_v8_append_bytes(heap, op_v8_element(heap, deopt, heap->version->deopt_id + 2U), &table);
    struct op_cursor in = op_cursor_over(table.data, table.size);
    uint32_t count = 1;
    for (; op_cursor_left(&in) && count <= INLINED_CALL_LIMIT; count++) {
        struct call *call = &calls[count];
        call->position = op_cursor_u64(&in);
        int32_t literal = (int32_t)op_cursor_u64(&in);
        call->function = calls[0].function; /* which a negative index stands for */
        if (in.failed || call_of(call->position) >= count ||
            (literal >= 0 && !op_v8_add_function(heap, &objects->scripts,
                                                 op_v8_element(heap, literals, (uint64_t)literal),
                                                 out, &call->function)))
            break;
    }
    op_buffer_free(&table);
    return count;
}

/* The code of Maglev and TurboFan has its functions in the data that serve to deoptimise it. */
static bool describe_optimised(struct op_v8_objects *objects, const struct code *code,
                               struct op_description_writer *out)
{
    struct op_v8_heap *heap = &objects->heap;
    const struct op_v8_version *version = heap->version;
    uint64_t deopt = op_v8_field(heap, code->object, version->code_data);
    /* The number of a compilation is never used again, unlike the addresses. */
    op_description_add_guard(out, code->object - OP_V8_TAG + version->code_data, 8, deopt);
    op_description_add_guard(out, op_v8_element_address(deopt, version->deopt_id), 8,
                             op_v8_element(heap, deopt, version->deopt_id));
    uint64_t shared = op_v8_element(heap, deopt, version->deopt_id + 1U);
    if (op_v8_has_type(heap, shared) && !op_v8_is(heap, shared, OP_V8_SHARED))
        shared = op_v8_field(heap, shared, WRAPPED_SHARED);

    struct call calls[1 + INLINED_CALL_LIMIT];
    calls[0].position = 0;
    if (!op_v8_add_function(heap, &objects->scripts, shared, out, &calls[0].function))
        return false;
    struct rows rows = {.out = out, .calls = calls};
    rows.call_count = read_calls(objects, deopt, calls, out);
    add_table(heap, op_v8_field(heap, code->object, version->code_positions), 0, &rows);
    return true;
}

static bool add_spans(struct op_v8_heap *heap, const struct code *code, enum op_v8_frame_use use,
                      enum op_v8_role role, struct op_description_writer *out)
{
    struct op_buffer bytes = {0};
    bool found = op_memory_append(heap->memory, code->start, code->size, &bytes);
    if (found)
        op_v8_add_spans(&out->data,
                        &(struct op_v8_machine_code){bytes.data, code->size, 0, use, role});
    op_buffer_free(&bytes);
    return found;
}

bool op_v8_describe_code(struct op_v8_objects *objects, const struct op_question *question,
                         struct op_description_writer *out)
{
    struct op_v8_heap *heap = &objects->heap;
    uint32_t baseline = heap->file->constants[OP_V8_BASELINE_KIND];
    struct code code;
    if (!open_code(heap, question->address, &code))
        return false;
    guard_holder(heap, &code, out);
    bool found = false;
    if (code.kind > baseline) {
        found = describe_optimised(objects, &code, out) &&
                add_spans(heap, &code, OP_V8_ONE_FRAME, OP_V8_PLAIN, out);
    } else if (code.kind == baseline) {
        found = describe_baseline(objects, &code, question->hint, out) &&
                add_spans(heap, &code, OP_V8_FRAME_BY_CALL, OP_V8_PLAIN, out);
    } else if (code.kind == heap->version->regexp_kind) {
        /* Nothing leads from the code to its pattern. Its prologue is at its end. */
        op_description_add_function(out, "RegExp", NULL, 0);
        op_v8_add_span(&out->data, 0, OP_V8_FRAMED);
        found = true;
    } else if (code.kind == heap->version->regexp_kind - 1U) {
        /* The only builtin on the heap is the copy that --interpreted-frames-native-stack makes of
         * the trampoline for each function. */
        op_description_add_function(out, "Builtins_InterpreterEntryTrampoline", NULL, 0);
        found = add_spans(heap, &code, OP_V8_FRAME_ON_DEMAND, OP_V8_TRAMPOLINE, out);
    }
    op_v8_add_span(&out->data, code.size, OP_V8_END);
    return found;
}
