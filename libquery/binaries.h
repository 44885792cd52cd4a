/*
 * The files behind a profile's images, and their source lines. A report needs none of them; they
 * only add to it. A file is used only if it is the one that was sampled: it must have the same
 * build id, or without one the same size and modification time. What is returned lasts as long as
 * the query.
 */
#ifndef LIBQUERY_BINARIES_H
#define LIBQUERY_BINARIES_H

#include "libimage/dwarf/source.h"
#include "libimage/elf/elf.h"
#include "libquery/spec.h"
#include "libquery/store.h"

struct op_binary {
    char *path;               /* where the file was found: in an archive, --root, -p or in place */
    struct op_elf *elf;       /* NULL, like the path, if it was not */
    struct op_source *source; /* NULL if there is neither the file nor a debug file */
    bool replaced;            /* a different file lies where it was looked for */
};

/* Looks for the file of one of the profile's images. Returns NULL if the image is no file. */
const struct op_binary *op_query_binary(struct op_query *query, uint32_t image);
/* Tells whether the open file is the one that was sampled. */
bool op_image_is_file(const struct op_profile_image *image, int fd);
/* Sets what must be added to a symbol's addresses to get those of its binary, since the kernel is
 * moved at boot. Returns false if no binary or debug file has that function. */
bool op_query_link_shift(struct op_query *query, uint32_t symbol_id, uint64_t *shift);

/* Tells whether a runtime's walker named the image's functions. They have lines, not addresses. */
static inline bool op_is_runtime_image(const struct op_profile_image *image)
{
    return image->type == OP_IMAGE_RUNTIME_INTERPRETED || image->type == OP_IMAGE_RUNTIME_COMPILED;
}

struct op_location {
    const char *function; /* the raw name of an inlined function; NULL for the symbol's own */
    const char *file;     /* NULL if unknown */
    uint32_t line;        /* 0 if unknown */
    uint32_t first_line;  /* of an inlined function; 0 if unknown */
    const uint8_t *md5;   /* of the file as it was compiled; NULL if unknown */
};

/* A longer chain of inlined functions is cut to this length. */
enum {
    OP_INLINE_LIMIT = 64
};

/* Finds the inline chain at a symbol's address, innermost first, in native or generated code.
 * Returns its length, or 0. It warns once of each image whose file is gone or has changed. */
size_t op_query_locate(struct op_query *query, uint32_t symbol_id, uint64_t address,
                       struct op_location chain[OP_INLINE_LIMIT]);
/* Does the same for one of the profile's frames, which may have a line in place of an address. */
size_t op_query_frame_chain(struct op_query *query, uint32_t id,
                            struct op_location chain[OP_INLINE_LIMIT]);
/* Returns the innermost source line of one of the profile's frames. */
struct op_location op_query_locate_frame(struct op_query *query, uint32_t id);
/* Returns the line announced for a generated function, or else the first of its own in its table.
 */
struct op_location op_announced_start(const struct op_profile_symbol *symbol);
/* Returns the line on which one of the query's functions begins. */
struct op_location op_query_locate_function(struct op_query *query, uint32_t id);

/* Demangles as the options ask. Returns `raw` if there is nothing to do, or no memory. */
const char *op_query_readable(struct op_query *query, const char *raw);

/* The rest is private to libquery. */
struct op_binaries *op_binaries_create(void);
void op_binaries_destroy(struct op_binaries *binaries);
/* Adds the specification's archives, root and image paths to the search. Returns 0 or -ENOMEM. */
int op_binaries_search(struct op_query *query, const struct op_spec *spec);
/* Finds a name that the session lacks in the image's debug file. */
bool op_binaries_name(struct op_query *query, uint32_t image, uint64_t address,
                      struct op_elf_function *function);

#endif
