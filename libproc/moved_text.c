#include "libproc/moved_text.h"

#include <fnmatch.h>
#include <unistd.h>

#include "libutil/array.h"
#include "libutil/text.h"

bool op_may_be_moved_text(const struct op_mmap *mapping)
{
    /* Every mmap record comes here, and fnmatch() would be a twentieth of a build host's cost. */
    static const char *const prefixes[] = {"[anon", "/dev/zero", "/SYSV", "/anon_hugepage"};
    const char *path = mapping->path;
    if (mapping->is_data)
        return false;
    if (op_begins_with_any(path, prefixes, OP_COUNT_OF(prefixes)))
        return true;
    if (!*path || !strcmp(path, "//anon") || strstr(path, "/libhugetlbfs.tmp."))
        return true;
    if (strstr(path, "/dev/hugepages") && !fnmatch("/dev/hugepages*/* (deleted)", path, 0))
        return true;
    return op_is_memfd(mapping) && !op_is_memfd_library(mapping);
}

static bool are_of_one_file(const struct op_mmap *a, const struct op_mmap *b)
{
    return a->inode == b->inode && a->major == b->major && a->minor == b->minor && !a->is_shared;
}

/* Returns the address at which the mapping puts the file's first byte. */
static uint64_t origin_of(const struct op_mmap *mapping)
{
    return mapping->start - mapping->offset;
}

bool op_place_moved_text(const struct op_mmap *before, uint64_t start, uint64_t end,
                         const struct op_mmap *after, uint64_t *offset)
{
    /* Data always follows a file's text. At offset 0, another file or another load begins. */
    if (!after->inode || after->is_shared || !after->offset)
        return false;
    bool is_enclosed = are_of_one_file(before, after) && before->offset <= after->offset;
    uint64_t page = (uint64_t)sysconf(_SC_PAGESIZE), size = end - start;

    /* Huge pages are aligned, so as a rule some of the text stays in place beside them. */
    if (!after->is_data && after->start == end && after->offset >= size) {
        *offset = after->offset - size;
        return is_enclosed || !*offset;
    }
    if (is_enclosed &&
        ((!before->is_data && before->end == start) || origin_of(before) == origin_of(after))) {
        *offset = start - origin_of(before);
        return true;
    }
    /* A whole segment has moved. It may be the first, which holds the file's headers too. */
    if (!is_enclosed) {
        *offset = 0;
        return after->start == end && (size == after->offset || size == after->offset + page);
    }
    /* lld packs the segments in the file, so that each shares a page with both of its neighbours.
     */
    *offset = before->end - origin_of(before) - page;
    return before->end == start && after->start == end && *offset + size == after->offset + page;
}
