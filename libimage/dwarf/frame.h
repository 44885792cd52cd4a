/* One function, real or inlined, and the place in the source that it has reached. */
#ifndef LIBIMAGE_DWARF_FRAME_H
#define LIBIMAGE_DWARF_FRAME_H

#include <stdint.h>

#define OP_MD5_SIZE 16

/* The op_source owns the strings, which last as long as it does. */
struct op_source_frame {
    const char *function;    /* raw, for op_demangle(); NULL if unknown */
    const char *file;        /* joined with the compiler's working folder; NULL if unknown */
    uint32_t line;           /* 0 if unknown */
    uint32_t column;         /* 0 if unknown */
    uint32_t first_line;     /* where the function is declared; 0 if unknown */
    const uint8_t *file_md5; /* of the text that was compiled; NULL if the compiler gave none */
};

#endif
