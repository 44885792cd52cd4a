#include "libutil/range_op.h"

#include "libutil/cursor.h"

void op_range_line_put(struct op_buffer *table, const struct op_range_line *row)
{
    op_buffer_uleb(table, row->offset);
    op_buffer_uleb(table, row->depth);
    op_buffer_uleb(table, row->line);
    op_buffer_string(table, row->file);
    op_buffer_string(table, row->function);
}

bool op_range_line_next(struct op_cursor *table, struct op_range_line *row)
{
    row->offset = (uint32_t)op_cursor_uleb(table);
    row->depth = (uint32_t)op_cursor_uleb(table);
    row->line = (uint32_t)op_cursor_uleb(table);
    const char *file = op_cursor_string(table);
    const char *function = op_cursor_string(table);
    row->file = *file ? file : NULL;
    row->function = *function ? function : NULL;
    return !table->failed;
}
