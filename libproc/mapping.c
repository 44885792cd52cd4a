#include "libproc/mapping.h"

#include <string.h>

#include "libproc/lines.h"
#include "libutil/text.h"

static bool take_hex_pair(char **rest, char separator, uint64_t *first, uint64_t *second)
{
    const char *word = op_take_word(rest), *middle = strchr(word, separator);
    return middle && op_parse_hex(word, (size_t)(middle - word), first) &&
           op_parse_hex(middle + 1, strlen(middle + 1), second);
}

/* The maps file escapes newlines and nothing else; an mmap record escapes nothing. */
static void restore_newlines(char *path)
{
    while ((path = strstr(path, "\\012"))) {
        *path++ = '\n';
        memmove(path, path + 3, strlen(path + 3) + 1);
    }
}

bool op_parse_maps_line(char *line, struct op_mmap *mapping)
{
    uint64_t major, minor;
    *mapping = (struct op_mmap){0};
    if (!take_hex_pair(&line, '-', &mapping->start, &mapping->end))
        return false;
    const char *permissions = op_take_word(&line);
    mapping->is_data = !strpbrk(permissions, "xX");
    mapping->is_shared = strchr(permissions, 's') != NULL;
    mapping->is_writable = strchr(permissions, 'w') != NULL;
    if (!op_take_hex(&line, &mapping->offset) || !take_hex_pair(&line, ':', &major, &minor) ||
        !op_take_decimal(&line, &mapping->inode) || mapping->start >= mapping->end)
        return false;
    mapping->major = (uint32_t)major;
    mapping->minor = (uint32_t)minor;
    line += strspn(line, " \t");
    restore_newlines(line);
    mapping->path = line;
    return true;
}

size_t op_mapped_path_length(const char *path)
{
    static const char mark[] = " (deleted)";
    size_t length = strlen(path), mark_length = strlen(mark);
    bool deleted = length > mark_length && !strcmp(path + length - mark_length, mark);
    return deleted ? length - mark_length : length;
}

bool op_is_memfd(const struct op_mmap *mapping)
{
    return !strncmp(mapping->path, "/memfd:", strlen("/memfd:"));
}

bool op_is_memfd_library(const struct op_mmap *mapping)
{
    /* The old form of the kernel's record tells neither the file nor how it is mapped. */
    bool is_described = mapping->inode || mapping->build_id_size;
    return op_is_memfd(mapping) && is_described && !mapping->is_shared && !mapping->is_writable &&
           (mapping->offset || mapping->is_confirmed_text);
}
