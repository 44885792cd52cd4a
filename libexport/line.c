#include "libexport/line.h"

#include <errno.h>
#include <string.h>

#include "libutil/text.h"

void op_line_put_joined(struct op_line *line, const char *text, const char *suffix, size_t width)
{
    struct op_buffer *bytes = &line->text;
    size_t length = 0;
    while (text[length] >= ' ' && text[length] <= '~')
        length++;
    uint8_t *room = op_buffer_room(bytes, line->padding + length + 1);
    if (!room)
        return;
    memset(room, ' ', line->padding);
    memcpy(room + line->padding, text, length);
    bytes->size += line->padding + length;

    size_t rest = bytes->size;
    if (text[length])
        op_text_printable(bytes, text + length, strlen(text + length));
    if (*suffix)
        op_buffer_put(bytes, suffix, strlen(suffix));
    for (; rest < bytes->size; rest++)
        length += (bytes->data[rest] & 0xc0) != 0x80;
    line->padding = length < width ? width - length : 1;
}

void op_line_put(struct op_line *line, const char *text, size_t width)
{
    op_line_put_joined(line, text, "", width);
}

void op_line_end(struct op_line *line)
{
    op_buffer_u8(&line->text, '\n');
    if (!line->text.failed)
        fwrite(line->text.data, 1, line->text.size, line->output);
    line->text.size = 0;
    line->padding = 0;
}

int op_line_free(struct op_line *line)
{
    int status = line->text.failed ? -ENOMEM : 0;
    op_buffer_free(&line->text);
    return status;
}
