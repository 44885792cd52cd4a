/* Tells which CPython a file is, and where that version keeps what we read. */
#ifndef LIBRUNTIME_PYTHON_VERSIONS_H
#define LIBRUNTIME_PYTHON_VERSIONS_H

#include "libruntime/inspect/inspector.h"
#include "libruntime/python/layout.h"

/* Sets the version also where it fails. The layout's `runtime` is a link-time address. */
int op_python_find_layout(struct op_elf *elf, char version[OP_VERSION_SIZE],
                          struct op_python_layout *layout, struct op_error *error);

#endif
