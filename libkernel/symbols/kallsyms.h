/* The kernel's function names, from /proc/kallsyms. A table is read-only, for any thread. */
#ifndef LIBKERNEL_SYMBOLS_KALLSYMS_H
#define LIBKERNEL_SYMBOLS_KALLSYMS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum op_ksymbol_kind {
    OP_KSYMBOL_CORE = 1,
    OP_KSYMBOL_MODULE = 2,
    OP_KSYMBOL_BPF = 4,
    OP_KSYMBOL_GENERATED = 8, /* ftrace's and kprobes' trampolines */
    OP_KSYMBOL_ALL = 15,
};

/* The table owns the strings. */
struct op_ksymbol {
    uint64_t start, end;
    const char *name;
    const char *module; /* NULL unless the kind is OP_KSYMBOL_MODULE */
    enum op_ksymbol_kind kind;
};

struct op_kallsyms_options {
    int root;       /* a descriptor of "/", or of a test's stand-in */
    unsigned kinds; /* those to keep */
    /* Optional; called every thousand lines, since the kernel is slow to produce the file. */
    void (*meanwhile)(void *context);
    void *context;
};

struct op_kallsyms;

/*
 * The file gives no sizes. A function ends at the next symbol, but never past what is sure to be
 * its owner's: the core text, the module's last page of text, the BPF program's real length.
 * Returns 0, -EPERM if the addresses are hidden, or another negative errno.
 */
int op_kallsyms_load(const struct op_kallsyms_options *options, struct op_kallsyms **result);
void op_kallsyms_destroy(struct op_kallsyms *table);
/* Reads the file up to a symbol of any kind, such as "_text". Returns its address, or 0. */
uint64_t op_kallsyms_address_of(int root, const char *name);

/* The core text, or false if the file does not show it. `start` is the address of _stext. */
bool op_kallsyms_text(const struct op_kallsyms *table, uint64_t *start, uint64_t *end);
/* By run-time address, in logarithmic time. Of several names it gives the most public one. */
bool op_kallsyms_at(const struct op_kallsyms *table, uint64_t address, struct op_ksymbol *symbol);
/* By any of a function's names, in linear time. */
bool op_kallsyms_named(const struct op_kallsyms *table, const char *name,
                       struct op_ksymbol *symbol);
/* Iterates over the functions in address order, from `*position` = 0 until false. */
bool op_kallsyms_next(const struct op_kallsyms *table, size_t *position, struct op_ksymbol *symbol);
/* Returns the position at which op_kallsyms_next() begins with the functions from `address` on. */
size_t op_kallsyms_seek(const struct op_kallsyms *table, uint64_t address);
/* Frees all but the core's names. Strings that the table gave out are no longer valid. */
void op_kallsyms_keep_core(struct op_kallsyms *table);

#endif
