/* Looks for a source file in the places that opannotate's flags name. */
#ifndef TOOLS_OPANNOTATE_SOURCE_SEARCH_H
#define TOOLS_OPANNOTATE_SOURCE_SEARCH_H

#include "cli/report/source_text.h"
#include "tools/opannotate/options.h"

/* Takes the best of the places that the options name. */
void source_text_find(struct op_source_text *text, const struct options *options,
                      const struct op_source_reference *reference);

const char *source_state_name(enum op_source_state state);
/* Appends what a reader has to know of a text that is missing or in doubt, to follow its name. */
void source_text_warning(const struct op_source_text *text,
                         const struct op_source_reference *reference, struct op_buffer *sentence);

/* Appends `path` without ".", doubled slashes, and each ".." with the part before it. */
void tidy_path(struct op_buffer *tidy, const char *path);

#endif
