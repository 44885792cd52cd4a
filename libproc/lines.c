#include "libproc/lines.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "libutil/io.h"
#include "libutil/text.h"

enum {
    LINE_LIMIT = 16384
};

static int visit_line(char *line, char *end, op_line_visitor *visit, void *context)
{
    if (end > line && end[-1] == '\r')
        end--;
    *end = '\0';
    return visit(context, line);
}

static int visit_file(int fd, op_line_visitor *visit, void *context)
{
    char text[LINE_LIMIT + 1];
    size_t held = 0;
    bool overlong = false;
    for (;;) {
        ssize_t got = read(fd, text + held, LINE_LIMIT - held);
        if (got < 0 && errno == EINTR)
            continue;
        if (got < 0)
            return -errno;
        if (got == 0)
            return held && !overlong ? visit_line(text, text + held, visit, context) : 0;

        char *line = text, *end = text + held + got;
        for (char *newline; (newline = memchr(line, '\n', (size_t)(end - line)));) {
            int status = overlong ? 0 : visit_line(line, newline, visit, context);
            if (status)
                return status;
            overlong = false;
            line = newline + 1;
        }
        held = (size_t)(end - line);
        if (held == LINE_LIMIT) {
            overlong = true;
            held = 0;
        }
        memmove(text, line, held);
    }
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
