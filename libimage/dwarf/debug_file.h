/* Finds the files that hold what was stripped from an image. Each is verified before it is used. */
#ifndef LIBIMAGE_DWARF_DEBUG_FILE_H
#define LIBIMAGE_DWARF_DEBUG_FILE_H

#include <limits.h>

#include "libimage/elf/elf.h"

/* Where to look for debug files. All zeroes, or NULL, means the usual places. */
struct op_debug_search {
    /* The image's path and /usr/lib/debug are tried below this folder first: "/proc/7/root". */
    const char *root;
    /* More folders, searched as /usr/lib/debug is, and for the debug file by its bare name. */
    const char *const *folders;
    size_t folder_count;
    /* Do not ask the servers in $DEBUGINFOD_URLS. */
    bool offline;
};

/* All zeroes is "not found". */
struct op_debug_file {
    struct op_elf *elf;
    char *path;
};

void op_debug_file_close(struct op_debug_file *file);
bool op_elf_has_dwarf(const struct op_elf *elf);

/* What an image says about its debug file. Both strings are empty if it says nothing. */
struct op_debug_link {
    char build_id[OP_BUILD_ID_TEXT_SIZE];
    char name[NAME_MAX + 1]; /* from .gnu_debuglink, as is the checksum */
    uint32_t checksum;
};

/* These two are for a caller that is handed its files, and cannot search for them. */
void op_debug_link_read(const struct op_elf *image, struct op_debug_link *link);
bool op_debug_link_matches(const struct op_debug_link *link, const struct op_elf *file);

/*
 * Asks the servers in $DEBUGINFOD_URLS for a build's debug file or, given its absolute path, for
 * one `source` file. Returns the path of the cached copy, which the caller frees, or NULL.
 */
char *op_debug_file_fetch(const char *build_id, const char *source);

/* These return 0, whether or not there is such a file, or -ENOMEM. */

/* `image` is NULL if it is gone; `build_id` and `path` may be NULL too. */
int op_debug_file_find(const struct op_elf *image, const char *build_id, const char *path,
                       const struct op_debug_search *search, struct op_debug_file *file);
/* Finds the file into which dwz moved what `owner`, at `path`, shares with others. */
int op_debug_file_find_supplement(const struct op_elf *owner, const char *path,
                                  const struct op_debug_search *search, struct op_debug_file *file);
/* Unpacks MiniDebugInfo: an ELF file with a symbol table, compressed into a section of `image`. */
int op_debug_file_unpack(const struct op_elf *image, struct op_debug_file *file);

#endif
