/* Reads source files, and only below --source-dirs: their names come from other users' programs. */
#ifndef TOOLS_OPSERVE_SOURCES_H
#define TOOLS_OPSERVE_SOURCES_H

#include "cli/report/source_text.h"
#include "tools/opserve/settings.h"

/*
 * Fills a zeroed text with the best match for the reference. It tries the path itself if that lies
 * below one of the folders, and then ever shorter ends of the path in each of them.
 */
void sources_find(const word_list *folders, const struct op_source_reference *reference,
                  struct op_source_text *text);
/* Returns a sentence on a text that is missing or in doubt, or NULL. */
const char *sources_warning(const word_list *folders, const struct op_source_reference *reference,
                            const struct op_source_text *text);

#endif
