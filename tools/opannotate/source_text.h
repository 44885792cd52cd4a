/* Finds a source file, and judges whether it is the text that the sampled code was made from. */
#ifndef TOOLS_OPANNOTATE_SOURCE_TEXT_H
#define TOOLS_OPANNOTATE_SOURCE_TEXT_H

#include "tools/opannotate/options.h"

/* From worst to best. */
enum source_state {
    SOURCE_MISSING,
    SOURCE_CHANGED,  /* provably another text, so none of it is shown */
    SOURCE_NEWER,    /* written after the code was made; nothing says whether it differs */
    SOURCE_OLDER,    /* written before that */
    SOURCE_FETCHED,  /* a debuginfod server gave it for the image's build id */
    SOURCE_VERIFIED, /* it has the checksum that the compiler recorded */
};

/* What the sampled code says of one of its sources. */
struct source_reference {
    const char *path;     /* tidied */
    const char *spelling; /* as the compiler or runtime has it */
    const char *build_id; /* of an image that was made from it, or NULL */
    const uint8_t *md5;   /* or NULL */
    bool several_sums;    /* the code was made from more than one version */
    uint64_t made;        /* the code existed by then; nanoseconds since 1970 */
    uint32_t last_line;   /* the highest one with samples */
};

/* All zeroes is a missing file. */
struct source_text {
    enum source_state state;
    char *path; /* where it was found */
    int error;  /* of a missing file that exists: why it cannot be read */
    struct op_buffer content;
    OP_ARRAY(uint32_t) starts; /* of each line, and then the end */
};

/* Takes the best of the places that the options name. */
void source_text_find(struct source_text *text, const struct options *options,
                      const struct source_reference *reference);
void source_text_free(struct source_text *text);

/* Returns the number of lines, or 0 if the text may not be shown. */
size_t source_text_lines(const struct source_text *text);
/* Returns a line, counted from 1, without a newline or a NUL; or NULL if it cannot be shown. */
const char *source_text_line(const struct source_text *text, uint32_t number, size_t *length);

const char *source_state_name(enum source_state state);
/* Appends what a reader has to know of a text that is missing or in doubt, to follow its name. */
void source_text_warning(const struct source_text *text, const struct source_reference *reference,
                         struct op_buffer *sentence);

/* Appends `path` without ".", doubled slashes, and each ".." with the part before it. */
void tidy_path(struct op_buffer *tidy, const char *path);

#endif
