#include "libutil/line_reader.h"

#include <string.h>

#include "libutil/array.h"

void op_line_reader_free(struct op_line_reader *reader)
{
    op_buffer_free(&reader->partial);
    *reader = (struct op_line_reader){.limit = reader->limit};
}

void op_line_reader_feed(struct op_line_reader *reader, const void *bytes, size_t size)
{
    reader->next = bytes;
    reader->end = size ? reader->next + size : reader->next;
}

void op_replace_lone_cr(char *text, size_t size)
{
    for (char *end = text + size; (text = memchr(text, '\r', (size_t)(end - text))); text++) {
        if (text + 1 == end || text[1] != '\n')
            *text = '\n';
    }
}

static struct op_line trimmed(const char *text, size_t length, bool overlong)
{
    if (length && text[length - 1] == '\r')
        length--;
    if (length >= 3 && !memcmp(text, "\xef\xbb\xbf", 3))
        return (struct op_line){text + 3, length - 3, overlong};
    return (struct op_line){text, length, overlong};
}

static void forget_delivered(struct op_line_reader *reader)
{
    if (reader->delivered) {
        op_buffer_clear(&reader->partial);
        reader->delivered = reader->overflowed = false;
    }
}

bool op_line_reader_finish(struct op_line_reader *reader, struct op_line *line)
{
    forget_delivered(reader);
    if (!reader->partial.size && !reader->overflowed)
        return false;
    const char *text = reader->partial.data ? (const char *)reader->partial.data : "";
    *line = trimmed(text, reader->partial.size, reader->overflowed);
    reader->delivered = true;
    return true;
}

bool op_line_reader_next(struct op_line_reader *reader, struct op_line *line)
{
    forget_delivered(reader);
    if (reader->next == reader->end)
        return false;
    const char *start = reader->next;
    const char *newline = memchr(start, '\n', (size_t)(reader->end - start));
    size_t length = (size_t)((newline ? newline : reader->end) - start);
    size_t room = reader->limit - 1 - reader->partial.size;
    reader->next = newline ? newline + 1 : reader->end;

    if (newline && !reader->partial.size && !reader->overflowed) {
        *line = trimmed(start, OP_MIN(length, room), length > room);
        return true;
    }
    op_buffer_put(&reader->partial, start, OP_MIN(length, room));
    reader->overflowed |= length > room || reader->partial.failed;
    return newline && op_line_reader_finish(reader, line);
}
