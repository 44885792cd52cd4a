/* Finds the variable that an operand of a probe names. */
#ifndef LIBIMAGE_SDT_VARIABLES_H
#define LIBIMAGE_SDT_VARIABLES_H

#include "libimage/elf/elf.h"

/*
 * Finds the link-time address of the symbol `name`, as the source file of the code at `site` sees
 * it. Fails if several files define one of that name, and nothing tells which file the site is in.
 */
bool op_sdt_find_variable(const struct op_elf *elf, uint64_t site, const char *name, size_t length,
                          uint64_t *address);

#endif
