/* One mapping of a process, as the kernel's records and /proc/PID/maps both describe it. */
#ifndef LIBPROC_MAPPING_H
#define LIBPROC_MAPPING_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct op_mmap {
    uint64_t start, end, offset;
    uint32_t major, minor;
    uint64_t inode, generation; /* all four are 0 for anonymous memory, or if unknown */
    const uint8_t *build_id;    /* some recorded files have this in place of those four */
    uint32_t build_id_size;
    bool is_data; /* only /proc tells of these; the kernel's records are all of code */
    bool is_shared, is_writable; /* false if unknown */
    bool is_confirmed_text;      /* by the mappings around it; see libproc/moved_text.h */
    const char *path; /* as the kernel spells it: "//anon", "[vdso]", "/x (deleted)"; may be "" */
};

/* Takes a line of /proc/PID/maps apart in place, and returns false if it is malformed. The
 * mapping's path points into the line. */
bool op_parse_maps_line(char *line, struct op_mmap *mapping);
/* Returns the length of a mapping's path without the " (deleted)" that the kernel may append. */
size_t op_mapped_path_length(const char *path);

bool op_is_memfd(const struct op_mmap *mapping);
/*
 * True if a memfd is mapped as a loader maps a library's code: privately, read-only, and after the
 * file's headers. A JIT compiler as a rule shares its memfd, to write the code through a second
 * mapping. Private code at offset 0 may be either, and is a library's only if `is_confirmed_text`.
 */
bool op_is_memfd_library(const struct op_mmap *mapping);

#endif
