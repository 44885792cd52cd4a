#include "cli/report/source_text.h"

#include <errno.h>

#include "cli/cli.h"
#include "libimage/dwarf/source.h"
#include "libutil/clock.h"
#include "libutil/io.h"
#include "libutil/text.h"

/* libiberty has it, but does not install its header. */
void *md5_buffer(const char *bytes, size_t size, void *sum);

/* Sources are held in memory, so a larger one is reported as unreadable. */
#define MAX_SOURCE_SIZE (256 << 20)

/* Node.js names an ES module by its URL. */
void op_source_file_name(struct op_buffer *name, const char *path)
{
    static const char scheme[] = "file://";
    bool is_url = strncmp(path, scheme, strlen(scheme)) == 0;
    for (path += is_url ? strlen(scheme) : 0; *path; path++) {
        uint64_t byte = (uint8_t)*path, decoded;
        if (is_url && byte == '%' && strnlen(path, 3) == 3 && op_parse_hex(path + 1, 2, &decoded)) {
            byte = decoded;
            path += 2;
        }
        op_buffer_u8(name, (uint8_t)byte);
    }
}

static void push_start(struct op_source_text *text, size_t offset)
{
    *(uint32_t *)op_must(OP_ARRAY_PUSH(&text->starts)) = (uint32_t)offset;
}

/* Compilers end a line at LF, CRLF and a lone CR alike. */
static void split_lines(struct op_source_text *text)
{
    const uint8_t *bytes = text->content.data;
    size_t size = text->content.size;
    size_t first = size >= 3 && memcmp(bytes, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    push_start(text, first);
    for (size_t i = first; i < size; i++)
        if (i + 1 == size || bytes[i] == '\n' || (bytes[i] == '\r' && bytes[i + 1] != '\n'))
            push_start(text, i + 1);
}

static enum op_source_state check_text(const struct op_source_text *text,
                                       const struct op_source_reference *reference,
                                       const struct stat *facts)
{
    if (reference->several_sums || text->starts.count - 1 < reference->last_line)
        return OP_SOURCE_CHANGED;
    if (reference->md5) {
        uint32_t sum[OP_MD5_SIZE / sizeof(uint32_t)];
        md5_buffer((const char *)text->content.data, text->content.size, sum);
        return memcmp(sum, reference->md5, OP_MD5_SIZE) == 0 ? OP_SOURCE_VERIFIED
                                                             : OP_SOURCE_CHANGED;
    }
    /* If the code's time was cut to whole seconds, the source's must be too. */
    uint64_t fraction = reference->made % OP_SECOND ? (uint64_t)facts->st_mtim.tv_nsec : 0;
    uint64_t written = (uint64_t)OP_MAX(facts->st_mtime, 0) * OP_SECOND + fraction;
    return written > reference->made ? OP_SOURCE_NEWER : OP_SOURCE_OLDER;
}

int op_source_text_read(struct op_source_text *text, int fd, const struct stat *facts,
                        const struct op_source_reference *reference)
{
    int status = facts->st_size > MAX_SOURCE_SIZE
                     ? -EFBIG
                     : op_read_all(fd, MAX_SOURCE_SIZE, &text->content);
    if (status)
        return status;
    split_lines(text);
    text->state = check_text(text, reference, facts);
    return 0;
}

void op_source_text_free(struct op_source_text *text)
{
    free(text->path);
    op_buffer_free(&text->content);
    OP_ARRAY_FREE(&text->starts);
}

size_t op_source_text_lines(const struct op_source_text *text)
{
    return text->state >= OP_SOURCE_NEWER ? text->starts.count - 1 : 0;
}

const char *op_source_text_line(const struct op_source_text *text, uint32_t number, size_t *length)
{
    if (!number || number > op_source_text_lines(text))
        return NULL;
    const char *line = (const char *)text->content.data + text->starts.items[number - 1];
    *length = text->starts.items[number] - text->starts.items[number - 1];
    while (*length && (line[*length - 1] == '\n' || line[*length - 1] == '\r'))
        --*length;
    return line;
}
