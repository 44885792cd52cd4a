/* Readable names for C++, Rust and D symbols. */
#ifndef LIBIMAGE_ELF_DEMANGLE_H
#define LIBIMAGE_ELF_DEMANGLE_H

enum op_demangling {
    OP_DEMANGLE_NONE,
    OP_DEMANGLE_NORMAL,
    OP_DEMANGLE_SMART, /* also shortens the standard library's templates */
    OP_DEMANGLE_PLAIN, /* no parameter list or return type */
};

/* Returns a name that the caller frees, or NULL if `name` is to be shown as it is. Keeps "@plt". */
char *op_demangle(const char *name, enum op_demangling style);

#endif
