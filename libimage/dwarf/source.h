/*
 * From a link-time address to function, file, line and inline chain. The facts come from DWARF in
 * the image or in its debug file, and failing that from symbol tables, MiniDebugInfo included. A
 * debug file whose build id (or, without one, checksum) differs is never used. For tools only: the
 * daemon reads no debug information. Not thread-safe.
 */
#ifndef LIBIMAGE_DWARF_SOURCE_H
#define LIBIMAGE_DWARF_SOURCE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "libimage/elf/elf.h"
#include "libutil/error.h"

struct op_source;

/* Where debug files are looked for. All zeroes, or NULL, means the usual places. Copied on opening.
 */
struct op_debug_search {
    /* The image's path and /usr/lib/debug are tried below this folder first: "/proc/7/root". */
    const char *root;
    /* More folders, searched as /usr/lib/debug is, and for the debug file by its bare name. */
    const char *const *folders;
    size_t folder_count;
    /* Do not ask the servers in $DEBUGINFOD_URLS. */
    bool offline;
};

/*
 * `elf` is borrowed and must outlive the source. `path` is the image's, as seen from the root, or
 * NULL. Having no debug information is no error. Opening finds the debug file; DWARF is not read
 * until op_source_frames() needs it.
 */
int op_source_open(struct op_elf *elf, const char *path, const struct op_debug_search *search,
                   struct op_source **source, struct op_error *error);
/* For an image that is gone. `build_id` is hex. -ENOENT if no file has it. */
int op_source_open_build_id(const char *build_id, const char *path,
                            const struct op_debug_search *search, struct op_source **source,
                            struct op_error *error);
void op_source_close(struct op_source *source);

/* The image; or if that is gone its debug file, which may or may not hold the code. */
struct op_elf *op_source_image(const struct op_source *source);
/* The separate debug file in use, or NULL. */
const char *op_source_debug_path(const struct op_source *source);
bool op_source_has_dwarf(const struct op_source *source);

/*
 * As op_elf_function_at(), with the names of the debug file and MiniDebugInfo as well. Reads no
 * DWARF. The source owns the name.
 */
int op_source_function_at(struct op_source *source, uint64_t address,
                          struct op_elf_function *function);
/* As op_elf_find_symbol() and then op_elf_find_source_name(), likewise. */
int op_source_find_symbol(struct op_source *source, const char *name, struct op_elf_symbol *symbol);

struct op_source_data {
    const char *name; /* raw; the source owns it */
    uint64_t start;
    bool is_slot; /* of the global offset table, which holds the address of `name` */
};

/* Finds the variable that holds `address`, or the slot there. Returns 0, -ENOENT or -ENOMEM. */
int op_source_data_at(struct op_source *source, uint64_t address, struct op_source_data *data);

/*
 * Asks the servers in $DEBUGINFOD_URLS for a source file of the image with that build id. Returns
 * the path of the cached copy, which the caller frees, or NULL.
 */
char *op_source_fetch(const char *build_id, const char *file);

enum {
    OP_MD5_SIZE = 16
};

/* The source owns the strings, which last as long as it does. */
struct op_source_frame {
    const char *function;    /* raw, for op_demangle(); NULL if unknown */
    const char *file;        /* joined with the compiler's working folder; NULL if unknown */
    uint32_t line;           /* 0 if unknown */
    uint32_t column;         /* 0 if unknown */
    const uint8_t *file_md5; /* of the text that was compiled; NULL if the compiler gave none */
};

/*
 * Sets `*frames` to the inline chain at `address`, innermost first: the last frame is the function
 * that was really called. The array lasts until the next call. Returns the number of frames, which
 * is 0 where nothing is known, or -ENOMEM.
 */
int op_source_frames(struct op_source *source, uint64_t address,
                     const struct op_source_frame **frames);

#endif
