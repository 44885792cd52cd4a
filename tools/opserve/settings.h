/* What the command line decides. No request can change any of it. */
#ifndef TOOLS_OPSERVE_SETTINGS_H
#define TOOLS_OPSERVE_SETTINGS_H

#include "libutil/array.h"

typedef OP_ARRAY(char *) word_list;

struct settings {
    word_list session_dirs; /* absolute; at least one */
    word_list source_dirs;  /* absolute, without links */
    word_list host_names;   /* what the Host header may hold, besides an address */
    char *token;
};

#endif
