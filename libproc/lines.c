#include "libproc/lines.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "libutil/io.h"
#include "libutil/line_reader.h"
#include "libutil/text.h"

/* No line of /proc or /sys that we use comes near this length. A longer one is skipped. */
#define LINE_LIMIT 16384

static int visit_line(const struct op_line *line, op_line_visitor *visit, void *context)
{
    char text[LINE_LIMIT];
    if (line->overlong)
        return 0;
    memcpy(text, line->text, line->length);
    text[line->length] = '\0';
    return visit(context, text);
}

static int visit_file(int fd, op_line_visitor *visit, void *context)
{
    struct op_line_reader reader = {.limit = LINE_LIMIT};
    struct op_line line;
    char chunk[LINE_LIMIT];
    ssize_t size = 0;
    int status = 0;
    while (!status && (size = TEMP_FAILURE_RETRY(read(fd, chunk, sizeof chunk))) > 0) {
        op_line_reader_feed(&reader, chunk, (size_t)size);
        while (!status && op_line_reader_next(&reader, &line))
            status = reader.partial.failed ? -ENOMEM : visit_line(&line, visit, context);
    }
    if (size < 0)
        status = -errno;
    if (!status && op_line_reader_finish(&reader, &line))
        status = reader.partial.failed ? -ENOMEM : visit_line(&line, visit, context);
    op_line_reader_free(&reader);
    return status;
}

int op_visit_lines(int root, const char *path, op_line_visitor *visit, void *context)
{
    int fd = openat(root, path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    int status = visit_file(fd, visit, context);
    op_close(&fd);
    return status;
}

static int take_number(void *context, char *line)
{
    char *end;
    *(int64_t *)context = strtoll(line, &end, 10);
    return end == line ? -EINVAL : 1;
}

bool op_read_number(int root, const char *path, int64_t *value)
{
    return op_visit_lines(root, path, take_number, value) == 1;
}

char *op_take_word(char **rest)
{
    char *word = *rest;
    while (*word == ' ' || *word == '\t')
        word++;
    char *end = word;
    while (*end && *end != ' ' && *end != '\t')
        end++;
    *rest = *end ? end + 1 : end;
    *end = '\0';
    return word;
}

bool op_take_decimal(char **rest, uint64_t *value)
{
    const char *word = op_take_word(rest);
    return op_parse_decimal(word, strlen(word), value);
}

bool op_take_hex(char **rest, uint64_t *value)
{
    const char *word = op_take_word(rest);
    return op_parse_hex(word, strlen(word), value);
}
