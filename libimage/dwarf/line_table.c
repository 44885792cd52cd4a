/*
 * This decoder is our own because libdw keeps every row with all its flags and sorts them, which
 * takes several times the time and memory, and mixes the rows of discarded functions with those of
 * real ones. Here a row is 16 bytes, rows that change nothing are dropped, and only sequences are
 * sorted.
 */
#include "libimage/dwarf/line_table.h"

#include <dwarf.h>

#include "libimage/dwarf/frame.h"
#include "libutil/buffer.h"
#include "libutil/sort.h"

enum {
    MAX_FILES = (1 << 20) - 1,  /* what fits into a row; further files have no name */
    MAX_COLUMN = (1 << 12) - 1, /* what fits into a row; a greater column is unknown */
    MAX_ROWS = 1 << 26,         /* bounds one unit's memory; further code has no line */
};

struct program {
    const struct op_dwarf_file *file;
    struct op_line_table *table;
    bool long_offsets;
    uint16_t version;
    uint8_t instruction_size, line_range, first_special;
    int8_t line_base;
    const uint8_t *operand_counts;
    struct op_cursor code;
};

struct registers {
    uint64_t address, file, column;
    uint32_t line;
    size_t first_row;
};

static uint64_t read_offset(const struct program *program, struct op_cursor *cursor)
{
    return program->long_offsets ? op_cursor_u64(cursor) : op_cursor_u32(cursor);
}

static const char *string_at(struct op_cursor section, uint64_t offset)
{
    op_cursor_bytes(&section, offset);
    return op_cursor_string(&section);
}

/* A field is a string, a number, or something that is of no use here. */
static uint64_t read_field(const struct program *program, struct op_cursor *header, uint64_t form,
                           const char **text)
{
    switch (form) {
    case DW_FORM_string:
        *text = op_cursor_string(header);
        return 0;
    case DW_FORM_line_strp:
        *text = string_at(program->file->line_strings, read_offset(program, header));
        return 0;
    case DW_FORM_strp:
        *text = string_at(program->file->strings, read_offset(program, header));
        return 0;
    case DW_FORM_data1:
        return op_cursor_u8(header);
    case DW_FORM_data2:
        return op_cursor_u16(header);
    case DW_FORM_data4:
        return op_cursor_u32(header);
    case DW_FORM_data8:
        return op_cursor_u64(header);
    case DW_FORM_udata:
        return op_cursor_uleb(header);
    case DW_FORM_data16:
        op_cursor_bytes(header, 16);
        return 0;
    case DW_FORM_block:
        op_cursor_bytes(header, op_cursor_uleb(header));
        return 0;
    default:
        op_cursor_fail(header);
        return 0;
    }
}

static int add_entry(op_line_files *list, const char *name, uint64_t folder, const uint8_t *md5)
{
    struct op_line_file entry = {.name = name, .folder = folder, .md5 = md5};
    return list->count < MAX_FILES ? OP_ARRAY_APPEND(list, entry) : 0;
}

/* The GNU assembler writes zeroes for a file whose sum it was not told. */
static const uint8_t *read_md5(struct op_cursor *header)
{
    static const uint8_t none[OP_MD5_SIZE];
    const uint8_t *md5 = op_cursor_bytes(header, OP_MD5_SIZE);
    return !header->failed && memcmp(md5, none, OP_MD5_SIZE) != 0 ? md5 : NULL;
}

/* In DWARF 5, a list of files or folders begins with a description of its fields. */
static int read_described_list(const struct program *program, struct op_cursor *header,
                               op_line_files *list)
{
    unsigned field_count = op_cursor_u8(header);
    const struct op_cursor description = *header;
    for (unsigned i = 0; i < 2 * field_count; i++)
        op_cursor_uleb(header);

    for (uint64_t left = op_cursor_uleb(header); left && field_count; left--) {
        struct op_cursor fields = description;
        const char *name = "";
        uint64_t folder = 0;
        const uint8_t *md5 = NULL;
        for (unsigned i = 0; i < field_count; i++) {
            uint64_t meaning = op_cursor_uleb(&fields);
            uint64_t form = op_cursor_uleb(&fields);
            if (meaning == DW_LNCT_MD5 && form == DW_FORM_data16) {
                md5 = read_md5(header);
                continue;
            }
            const char *text = "";
            uint64_t number = read_field(program, header, form, &text);
            if (meaning == DW_LNCT_path)
                name = text;
            else if (meaning == DW_LNCT_directory_index)
                folder = number;
        }
        if (header->failed)
            break;
        if (add_entry(list, name, folder, md5))
            return -ENOMEM;
    }
    return 0;
}

/* Before DWARF 5 both lists count from 1, and folder 0 is the working one. */
static int read_plain_lists(struct op_line_table *table, struct op_cursor *header)
{
    if (add_entry(&table->folders, "", 0, NULL) || add_entry(&table->files, "", 0, NULL))
        return -ENOMEM;
    for (const char *name; *(name = op_cursor_string(header));)
        if (add_entry(&table->folders, name, 0, NULL))
            return -ENOMEM;
    for (const char *name; *(name = op_cursor_string(header));) {
        if (add_entry(&table->files, name, op_cursor_uleb(header), NULL))
            return -ENOMEM;
        op_cursor_uleb(header); /* time */
        op_cursor_uleb(header); /* size */
    }
    return 0;
}

/* Leaves the code empty if the header is unusable. */
static int read_header(struct program *program, uint64_t offset)
{
    struct op_cursor section = program->file->lines;
    op_cursor_bytes(&section, offset);
    uint64_t length = op_cursor_u32(&section);
    program->long_offsets = length == UINT32_MAX;
    struct op_cursor unit =
        op_cursor_take(&section, program->long_offsets ? op_cursor_u64(&section) : length);
    program->version = op_cursor_u16(&unit);
    if (program->version >= 5)
        op_cursor_u16(&unit); /* address and segment size */
    struct op_cursor header = op_cursor_take(&unit, read_offset(program, &unit));
    program->instruction_size = op_cursor_u8(&header);
    if (program->version >= 4)
        op_cursor_u8(&header); /* operations in an instruction, for VLIW */
    op_cursor_u8(&header);     /* whether rows start out as statements */
    program->line_base = (int8_t)op_cursor_u8(&header);
    program->line_range = op_cursor_u8(&header);
    program->first_special = op_cursor_u8(&header);
    program->operand_counts = op_cursor_bytes(&header, program->first_special - UINT64_C(1));
    if (header.failed || !program->line_range || program->version < 2 || program->version > 5)
        return 0;

    program->code = unit;
    if (program->version < 5)
        return read_plain_lists(program->table, &header);
    return read_described_list(program, &header, &program->table->folders)
               ?: read_described_list(program, &header, &program->table->files);
}

/* Of several rows at one address, the last is the one that describes the instruction. */
static int add_row(struct op_line_table *table, const struct registers *state)
{
    struct op_line_row row = {
        .address = state->address,
        .line = state->line,
        .file = OP_MIN(state->file, MAX_FILES),
        .column = state->column <= MAX_COLUMN ? state->column : 0,
    };
    if (table->rows.count > state->first_row) {
        struct op_line_row *last = &table->rows.items[table->rows.count - 1];
        if (last->address == row.address)
            *last = row;
        if (last->address > row.address ||
            (last->line == row.line && last->file == row.file && last->column == row.column))
            return 0;
    }
    return OP_ARRAY_APPEND(&table->rows, row);
}

static int end_sequence(const struct program *program, struct registers *state)
{
    struct op_line_table *table = program->table;
    size_t first = state->first_row;
    uint64_t start = first < table->rows.count ? table->rows.items[first].address : state->address;
    struct op_line_sequence sequence = {start, state->address, first, table->rows.count - first};
    if (!op_dwarf_is_code(program->file, start, state->address))
        table->rows.count = first;
    else if (OP_ARRAY_APPEND(&table->sequences, sequence))
        return -ENOMEM;
    *state = (struct registers){.file = 1, .line = 1, .first_row = table->rows.count};
    return 0;
}

static int run_extended(struct program *program, struct registers *state)
{
    struct op_cursor operands = op_cursor_take(&program->code, op_cursor_uleb(&program->code));
    uint8_t opcode = op_cursor_u8(&operands);
    if (opcode == DW_LNE_set_address)
        state->address =
            op_cursor_left(&operands) == 8 ? op_cursor_u64(&operands) : op_cursor_u32(&operands);
    return opcode == DW_LNE_end_sequence ? end_sequence(program, state) : 0;
}

static int run_instruction(struct program *program, struct registers *state)
{
    struct op_cursor *code = &program->code;
    unsigned opcode = op_cursor_u8(code);
    if (opcode >= program->first_special) {
        unsigned step = opcode - program->first_special;
        state->address += (uint64_t)(step / program->line_range) * program->instruction_size;
        state->line += program->line_base + step % program->line_range;
        return add_row(program->table, state);
    }
    switch (opcode) {
    case 0:
        return run_extended(program, state);
    case DW_LNS_copy:
        return add_row(program->table, state);
    case DW_LNS_advance_pc:
        state->address += op_cursor_uleb(code) * program->instruction_size;
        break;
    case DW_LNS_advance_line:
        state->line += (uint32_t)op_cursor_sleb(code);
        break;
    case DW_LNS_set_file:
        state->file = op_cursor_uleb(code);
        break;
    case DW_LNS_set_column:
        state->column = op_cursor_uleb(code);
        break;
    case DW_LNS_const_add_pc:
        state->address += (uint64_t)((255U - program->first_special) / program->line_range) *
                          program->instruction_size;
        break;
    case DW_LNS_fixed_advance_pc:
        state->address += op_cursor_u16(code);
        break;
    default:
        for (unsigned left = program->operand_counts[opcode - 1]; left; left--)
            op_cursor_uleb(code);
    }
    return 0;
}

int op_line_table_read(const struct op_dwarf_file *file, Dwarf_Die *unit,
                       struct op_line_table *table)
{
    Dwarf_Attribute attribute;
    Dwarf_Word offset;
    if (dwarf_formudata(dwarf_attr(unit, DW_AT_stmt_list, &attribute), &offset))
        return 0;
    table->working_folder = dwarf_formstring(dwarf_attr(unit, DW_AT_comp_dir, &attribute));

    struct program program = {.file = file, .table = table, .code = op_cursor_over(NULL, 0)};
    struct registers state = {.file = 1, .line = 1};
    int status = read_header(&program, offset);
    while (!status && op_cursor_left(&program.code) && table->rows.count < MAX_ROWS)
        status = run_instruction(&program, &state);
    table->rows.count = state.first_row;
    OP_ARRAY_TRIM(&table->rows);
    OP_ARRAY_TRIM(&table->files);
    return status ?: OP_SORT_BY_ADDRESS(&table->sequences);
}

void op_line_table_free(struct op_line_table *table)
{
    OP_ARRAY_FREE(&table->rows);
    OP_ARRAY_FREE(&table->sequences);
    OP_ARRAY_FREE(&table->folders);
    OP_ARRAY_FREE(&table->files);
}

const struct op_line_row *op_line_table_find(const struct op_line_table *table, uint64_t address)
{
    size_t count = OP_COUNT_UP_TO(&table->sequences, address);
    if (!count)
        return NULL;
    /* Functions that the linker folded into one share an address. The first one is used. */
    const struct op_line_sequence *sequence = &table->sequences.items[count - 1];
    while (sequence > table->sequences.items && sequence[-1].start == sequence->start &&
           address < sequence[-1].end)
        sequence--;
    if (address >= sequence->end)
        return NULL;
    const struct op_line_row *rows = &table->rows.items[sequence->first_row];
    return &rows[op_count_up_to(rows, sequence->row_count, sizeof *rows, address) - 1];
}

static void append_part(struct op_buffer *path, const char *part)
{
    if (!part || !*part)
        return;
    if (*part == '/')
        path->size = 0;
    else if (path->size && path->data[path->size - 1] != '/')
        op_buffer_u8(path, '/');
    op_buffer_put(path, part, strlen(part));
}

int op_line_table_path(struct op_line_table *table, uint64_t file, struct op_intern *pool,
                       const char **path)
{
    *path = NULL;
    if (file >= table->files.count || !*table->files.items[file].name)
        return 0;
    struct op_line_file *entry = &table->files.items[file];
    if (!entry->path) {
        const char *folder =
            entry->folder < table->folders.count ? table->folders.items[entry->folder].name : "";
        struct op_buffer joined = {0};
        /* DWARF 5's folder 0 is the working folder again, which may well be relative. */
        if (entry->folder || !table->working_folder || strcmp(folder, table->working_folder) != 0)
            append_part(&joined, table->working_folder);
        append_part(&joined, folder);
        append_part(&joined, entry->name);
        entry->path = joined.failed ? NULL : op_intern_bytes(pool, joined.data, joined.size);
        op_buffer_free(&joined);
    }
    *path = entry->path;
    return *path ? 0 : -ENOMEM;
}
