#include "daemon/feeds/pipe/tail.h"

#include "libsession/control/command.h"
#include "libutil/io.h"

enum {
    CHUNK_SIZE = 64 << 10
};

static bool is_complete_mapping(const struct op_line *line)
{
    struct op_command command;
    return !line->overlong && !op_command_parse(line->text, line->length, &command, NULL) &&
           command.verb == OP_VERB_MAPPING;
}

int op_tail_read(int fd, uint64_t *offset, uint64_t end, enum op_last_line last,
                 op_tail_visitor *visit, void *context)
{
    char chunk[CHUNK_SIZE];
    struct op_line_reader reader = {.limit = OP_STORED_LINE_LIMIT};
    struct op_line line;
    uint64_t position = *offset;
    ssize_t got = 0;
    while (position < end &&
           (got = op_pread_all(fd, chunk, OP_MIN(sizeof chunk, end - position), position)) > 0) {
        op_line_reader_feed(&reader, chunk, (size_t)got);
        while (op_line_reader_next(&reader, &line)) {
            uint64_t line_end = position + (uint64_t)(reader.next - chunk);
            visit(context, &line, *offset, line_end);
            *offset = line_end;
        }
        position += (uint64_t)got;
    }
    if (got >= 0 && last != OP_LAST_LINE_WAITS && op_line_reader_finish(&reader, &line) &&
        (last == OP_LAST_LINE_COUNTS || is_complete_mapping(&line))) {
        visit(context, &line, *offset, position);
        *offset = position;
    }
    op_line_reader_free(&reader);
    return got < 0 ? (int)got : 0;
}
