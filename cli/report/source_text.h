/* Reads a source file, and judges whether it is the text that the sampled code was made from. */
#ifndef CLI_REPORT_SOURCE_TEXT_H
#define CLI_REPORT_SOURCE_TEXT_H

#include <sys/stat.h>

#include "libutil/array.h"
#include "libutil/buffer.h"

/* From worst to best. */
enum op_source_state {
    OP_SOURCE_MISSING,
    OP_SOURCE_CHANGED,  /* provably another text, so none of it is shown */
    OP_SOURCE_NEWER,    /* written after the code was made; nothing says whether it differs */
    OP_SOURCE_OLDER,    /* written before that */
    OP_SOURCE_FETCHED,  /* a debuginfod server gave it for the image's build id */
    OP_SOURCE_VERIFIED, /* it has the checksum that the compiler recorded */
};

/* What the sampled code says of one of its sources. */
struct op_source_reference {
    const char *path;     /* tidied */
    const char *spelling; /* as the compiler or runtime has it */
    const char *build_id; /* of an image that was made from it, or NULL */
    const uint8_t *md5;   /* or NULL */
    bool several_sums;    /* the code was made from more than one version */
    uint64_t made;        /* the code existed by then; nanoseconds since 1970 */
    uint32_t last_line;   /* the highest one with samples */
};

/* All zeroes is a missing file. */
struct op_source_text {
    enum op_source_state state;
    char *path; /* where it was found */
    int error;  /* of a missing file that exists: why it cannot be read */
    struct op_buffer content;
    OP_ARRAY(uint32_t) starts; /* of each line, and then the end */
};

/* Appends the path that a compiler's or a runtime's name for a source stands for. */
void op_source_file_name(struct op_buffer *name, const char *path);
/* Reads an open regular file into a missing text, and sets its state. Returns 0 or -errno. */
int op_source_text_read(struct op_source_text *text, int fd, const struct stat *facts,
                        const struct op_source_reference *reference);
void op_source_text_free(struct op_source_text *text);

/* Returns the number of lines, or 0 if the text may not be shown. */
size_t op_source_text_lines(const struct op_source_text *text);
/* Returns a line, counted from 1, without a newline or a NUL; or NULL if it cannot be shown. */
const char *op_source_text_line(const struct op_source_text *text, uint32_t number, size_t *length);

#endif
