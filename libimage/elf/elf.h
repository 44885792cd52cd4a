/*
 * One ELF file, or "image": its segments, build id and symbols. The file is read and never
 * mapped, so it may shrink or be hostile. Addresses are link-time ones. An image is not
 * thread-safe. open.c, read.c and the symbol_*.c files implement this interface.
 */
#ifndef LIBIMAGE_ELF_ELF_H
#define LIBIMAGE_ELF_ELF_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "libutil/error.h"

struct op_elf;
struct Elf;

/* The image keeps a duplicate of `fd`. Returns -ENOEXEC if the file is not ELF. */
int op_elf_open(int fd, struct op_elf **elf, struct op_error *error);
/* Never waits on a FIFO or opens a device. The error names the path. */
int op_elf_open_path(const char *path, struct op_elf **elf, struct op_error *error);
/* The image keeps a copy of the bytes. */
int op_elf_open_memory(const void *bytes, size_t size, struct op_elf **elf, struct op_error *error);
void op_elf_close(struct op_elf *elf);

/* Returns libelf's handle, which the image owns. */
struct Elf *op_elf_handle(struct op_elf *elf);
/* Returns the build id in lower-case hex, which the image owns, or NULL. */
const char *op_elf_build_id(const struct op_elf *elf);

enum {
    OP_BUILD_ID_TEXT_SIZE = 129
};
/* Finds the build id among bare notes, as /sys/kernel/notes has them. */
bool op_build_id_from_notes(const void *notes, size_t size, char hex[OP_BUILD_ID_TEXT_SIZE]);

struct op_elf_segment {
    uint64_t offset, address, file_size, memory_size;
    bool executable;
};

/* Returns the PT_LOAD segments, in the file's order. The image owns them. */
const struct op_elf_segment *op_elf_segments(const struct op_elf *elf, size_t *count);
/* Convert between file offsets and addresses. An executable segment wins where two share bytes. */
bool op_elf_address_of(const struct op_elf *elf, uint64_t offset, uint64_t *address);
bool op_elf_offset_of(const struct op_elf *elf, uint64_t address, uint64_t *offset);

struct op_elf_function {
    /* Every address in [start, end) has this same answer, and no two answers overlap. */
    uint64_t start, end;
    uint64_t entry; /* where the function begins; before `start` if another lies inside it */
    /* Raw, without a symbol version; "f@plt" for a stub. NULL where only unwind data knows the
     * function. The image owns it. */
    const char *name;
};

/*
 * Finds the function that holds `address`, from .symtab, .dynsym, Go's table, the PLT and
 * .eh_frame. A symbol is never stretched past its end. The index is built by the first call.
 * Returns 0, -ENOENT or -ENOMEM.
 */
int op_elf_function_at(struct op_elf *elf, uint64_t address, struct op_elf_function *function);

/*
 * Builds the index of functions and reads all their names, after which op_elf_function_at() needs
 * no file. Returns 0, -ENOMEM, or -EFBIG if the names cannot be read whole.
 */
int op_elf_load_names(struct op_elf *elf);
/*
 * Closes the image's descriptor, and reads through a duplicate of `fd` from now on, which must be
 * the same file or -1. Afterwards the image serves only for its build id, its segments, and an
 * index of functions that it has built already. Returns 0 or a negative errno.
 */
int op_elf_replace_file(struct op_elf *elf, int fd);

/* Returns true if the file ends before its section headers do, as after an interrupted copy. */
bool op_elf_is_cut_short(const struct op_elf *elf);
/* Returns false for a file that was stripped down to its exported names. */
bool op_elf_has_symtab(struct op_elf *elf);

struct op_elf_symbol {
    uint64_t address, size;
    bool local;    /* static or hidden */
    bool indirect; /* `address` is that of an ifunc's resolver */
};

/*
 * Finds a function or variable that the file defines, by its raw name. An exported symbol wins over
 * a local one, and the default version over others. Thread-local variables have no one address and
 * are not found. Reads the tables anew each time. Returns 0, -ENOENT or -ENOMEM.
 */
int op_elf_find_symbol(struct op_elf *elf, const char *name, struct op_elf_symbol *symbol);
/* Finds one by its name in the source: "vm::run", "vm::run(int)", or "f" for f.lto_priv.0. */
int op_elf_find_source_name(struct op_elf *elf, const char *name, struct op_elf_symbol *symbol);

/* The name is raw and has no version. It lasts for the call. Anything but 0 ends the listing. */
typedef int op_elf_function_visitor(void *context, const char *name,
                                    const struct op_elf_symbol *symbol);
/*
 * Visits every function of .dynsym and .symtab, or of Go's table in a stripped file, so some more
 * than once. Returns 0, the visitor's result or -ENOMEM.
 */
int op_elf_list_functions(struct op_elf *elf, op_elf_function_visitor *visit, void *context);

/*
 * Returns a bit for each of `names` that the file defines in .dynsym, or in .symtab if it has no
 * dynamic symbols. It reads the table once. There are at most 64 names, and any may be NULL.
 */
uint64_t op_elf_exports(struct op_elf *elf, const char *const *names, size_t count);
/* The same for local symbols too. It sets the element of `symbols` for each name that is found. */
uint64_t op_elf_find_symbols(struct op_elf *elf, const char *const *names, size_t count,
                             struct op_elf_symbol *symbols);

/* Copies bytes of the file. Fails if some are missing, or if the file has been rewritten. */
bool op_elf_read(const struct op_elf *elf, uint64_t offset, void *bytes, size_t size);

struct op_elf_code {
    uint64_t offset, size; /* in the file, from the address to the end of what holds it */
    const char *section;   /* NULL in a file without sections. The image owns it */
};

/* Finds the machine code at an address. A debug file has the addresses, but as a rule no code. */
bool op_elf_find_code(const struct op_elf *elf, uint64_t address, struct op_elf_code *code);
/* Returns the EM_ number of the file's architecture. */
unsigned op_elf_machine(const struct op_elf *elf);

#endif
