/* Writes answers to stdout, as text or JSON. */
#ifndef TOOLS_OPRESOLVE_PRINTER_H
#define TOOLS_OPRESOLVE_PRINTER_H

#include "libimage/elf/demangle.h"
#include "libutil/buffer.h"
#include "libutil/intern.h"
#include "tools/opresolve/target.h"

/* Set the first two members, and zero the others. */
struct printer {
    bool json;
    enum op_demangling demangling;

    struct op_buffer line;
    struct op_table rendered; /* by a string's address: its demangled, escaped form */
    struct op_intern pool;
};

/* Frees what it holds, and so forgets all strings. It can go on being used. */
void printer_reset(struct printer *printer);

/* Each of these two writes exactly one line. */
void print_answer(struct printer *printer, uint64_t address, const struct answer *answer);
void print_refusal(struct printer *printer, const char *reason);

void print_modules(const struct printer *printer, struct target *target);
void print_symbol(const struct printer *printer, const char *name,
                  const struct symbol_answer *answer);

#endif
