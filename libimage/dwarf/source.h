/*
 * Finds the function, file, line and inlined calls at a link-time address. It asks the DWARF of
 * the image or of its debug file, then Go's table, and then the symbol tables, MiniDebugInfo
 * included. A debug file whose build id (or, without one, checksum) differs is never used. This is
 * for the tools only, as the daemon reads no debug information. A source is not thread-safe.
 */
#ifndef LIBIMAGE_DWARF_SOURCE_H
#define LIBIMAGE_DWARF_SOURCE_H

#include "libimage/dwarf/debug_file.h"
#include "libimage/dwarf/frame.h"
#include "libimage/elf/data_index.h"

struct op_source;

/*
 * `elf` is borrowed and must outlive the source. `path` is the image's, as seen from the root, or
 * NULL. Having no debug information is no error. Opening finds the debug file; DWARF is not read
 * until op_source_frames() needs it.
 */
int op_source_open(struct op_elf *elf, const char *path, const struct op_debug_search *search,
                   struct op_source **source, struct op_error *error);
/* Opens the debug file of an image that is gone, by its hex `build_id`, or returns -ENOENT. */
int op_source_open_build_id(const char *build_id, const char *path,
                            const struct op_debug_search *search, struct op_source **source,
                            struct op_error *error);
void op_source_close(struct op_source *source);

/* Returns the image or, if that is gone, its debug file, which may or may not hold the code. */
struct op_elf *op_source_image(const struct op_source *source);
/* Returns the path of the separate debug file in use, or NULL. */
const char *op_source_debug_path(const struct op_source *source);
/* Returns true if there is DWARF, or Go's table of functions, to find lines in. */
bool op_source_has_lines(const struct op_source *source);

/* Works as op_elf_function_at(), but also knows the symbols of the debug files. Reads no DWARF. */
int op_source_function_at(struct op_source *source, uint64_t address,
                          struct op_elf_function *function);
/* Tries op_elf_find_symbol() and then op_elf_find_source_name(), on the same files. */
int op_source_find_symbol(struct op_source *source, const char *name, struct op_elf_symbol *symbol);

/* Finds the variable that holds `address`, or the slot there. Returns 0, -ENOENT or -ENOMEM. */
int op_source_data_at(struct op_source *source, uint64_t address, struct op_source_data *data);

/*
 * Sets `*frames` to the inline chain at `address`, innermost first: the last frame is the function
 * that was really called. The array lasts until the next call. Returns the number of frames, which
 * is 0 where nothing is known, or -ENOMEM.
 */
int op_source_frames(struct op_source *source, uint64_t address,
                     const struct op_source_frame **frames);
/* Says, once for a source, that an answer of op_source_frames() may have lacked inlined calls. */
bool op_source_take_warning(struct op_source *source, struct op_error *warning);

#endif
