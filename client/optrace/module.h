/*
 * The program and its libraries, as the loader has mapped them. Modules are added and removed only
 * under the loader's lock; they may be looked up from anywhere, and their records never move.
 */
#ifndef CLIENT_OPTRACE_MODULE_H
#define CLIENT_OPTRACE_MODULE_H

#include <elf.h>
#include <link.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "client/optrace/code_range.h"

struct op_trace_module {
    uintptr_t start, end; /* `end` is 0 in a free record */
    uint32_t serial;      /* rises in load order */
    const struct link_map *map;
    const void *name_space;
    char name[128];
    bool is_initial; /* loaded with the program, not by dlopen */
    bool is_listed;  /* seen in the latest pass over the loader's lists */
    bool is_vdso, is_redirected;

    struct op_layout layout;
    const Elf64_Sym *symbols;
    const char *strings, *soname;
    const uint32_t *gnu_hash, *sysv_hash;
    const Elf64_Half *versions;
    const Elf64_Verdef *defined_versions;
    const Elf64_Verneed *needed_versions;
    struct op_relocations {
        const Elf64_Rela *items;
        size_t count;
    } relocations[2];

    void *hooks; /* a mapping, released with the module */
    size_t hook_bytes;
};

struct op_definition {
    const struct op_trace_module *module; /* NULL if there is none */
    uint32_t serial;                      /* the module's, to tell whether it is still loaded */
    bool is_program_plt; /* a fixed-address program's PLT entry stands for the function */
    uintptr_t address;   /* 0 for an IFUNC */
};

/* `segments` is NULL for a library, whose ELF header has them. Returns NULL on any failure. */
struct op_trace_module *op_module_add(const struct link_map *map, const void *name_space,
                                      const char *name, const Elf64_Phdr *segments, size_t count);
void op_module_remove(struct op_trace_module *module);
/* Iterates from NULL until NULL. */
struct op_trace_module *op_module_next(const struct op_trace_module *module);
struct op_trace_module *op_module_at(uintptr_t address);
/* Finds the readable, executable segment that holds `address`. */
bool op_module_code(const struct op_trace_module *module, uintptr_t address, struct op_code *code);

/* Returns the address of a function that the module defines, or 0. */
uintptr_t op_module_export(const struct op_trace_module *module, const char *name);
/* Predicts where the loader will bind one of `module`'s symbols. */
struct op_definition op_module_resolve(const struct op_trace_module *module,
                                       const Elf64_Sym *symbol);
/*
 * Corrects a prediction by `target`, which the symbol's GOT slot holds now. Returns false while the
 * slot still waits for lazy binding, and the answer remains a prediction.
 */
bool op_module_binding(const struct op_trace_module *module, const Elf64_Sym *symbol,
                       uintptr_t target, struct op_definition *definition);

#endif
