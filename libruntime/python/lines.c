#include "libruntime/python/lines.h"

enum {
    /* A description has room for about this many. The code after them keeps the last one's line. */
    ROW_LIMIT = 60000
};

struct rows {
    struct op_description_writer *out;
    uint32_t position, line; /* of the code that comes next */
    uint32_t last_line;
};

/* Passes over `size` bytes of bytecode that are at the current line. */
static void advance(struct rows *rows, uint32_t size)
{
    /* The first instruction of a module is at line 0. */
    if (size && (int32_t)rows->line > 0 && rows->line != rows->last_line &&
        rows->out->row_count < ROW_LIMIT) {
        op_description_add_row(rows->out, rows->position, 0, rows->line);
        rows->last_line = rows->line;
    }
    rows->position += size;
}

/* Each pair of bytes is a number of bytes of code, and the change of line after them. */
static void decode_3_9(struct rows *rows, struct op_cursor *table)
{
    while (op_cursor_left(table) >= 2) {
        advance(rows, op_cursor_u8(table));
        rows->line += (uint32_t)(int8_t)op_cursor_u8(table);
    }
    advance(rows, 1);
}

/* Each pair is a number of bytes, and the change of line before them; -128 stands for no line. */
static void decode_3_10(struct rows *rows, struct op_cursor *table)
{
    while (op_cursor_left(table) >= 2) {
        uint32_t size = op_cursor_u8(table);
        int8_t change = (int8_t)op_cursor_u8(table);
        rows->line += change == INT8_MIN ? 0 : (uint32_t)change;
        advance(rows, size);
    }
}

/* A number has six bits in each byte, lowest first, and its sign in the lowest bit of all. */
static uint32_t take_signed(struct op_cursor *table)
{
    uint32_t value = 0;
    uint8_t byte = 0x40;
    for (unsigned shift = 0; shift < 32 && byte & 0x40; shift += 6) {
        byte = op_cursor_u8(table);
        value |= (uint32_t)(byte & 0x3f) << shift;
    }
    return value & 1 ? -(value >> 1) : value >> 1;
}

/* Only the first byte of an entry has its top bit set. It holds the entry's form, and how many
 * two-byte instructions it covers. The bytes that we skip are columns. */
static void decode_3_11(struct rows *rows, struct op_cursor *table)
{
    enum {
        FIRST_ONE_LINE_FORM = 10,
        FORM_WITHOUT_COLUMNS = 13,
        LONG_FORM = 14,
    };
    while (op_cursor_left(table)) {
        uint8_t byte = op_cursor_u8(table);
        if (!(byte & 0x80))
            continue;
        unsigned form = byte >> 3 & 15;
        if (form == FORM_WITHOUT_COLUMNS || form == LONG_FORM)
            rows->line += take_signed(table);
        else if (form >= FIRST_ONE_LINE_FORM && form < FORM_WITHOUT_COLUMNS)
            rows->line += form - FIRST_ONE_LINE_FORM;
        advance(rows, 2 * ((byte & 7U) + 1));
    }
}

void op_python_add_lines(struct op_description_writer *out, uint32_t minor, uint32_t first_line,
                         struct op_cursor table)
{
    struct rows rows = {.out = out, .line = first_line};
    if (minor >= 11)
        decode_3_11(&rows, &table);
    else if (minor == 10)
        decode_3_10(&rows, &table);
    else
        decode_3_9(&rows, &table);
}
