/* Finds the folders of segments that --session-dir, session: and archive: name. */
#ifndef LIBQUERY_FOLDERS_H
#define LIBQUERY_FOLDERS_H

#include "libquery/spec.h"

#define OP_SYSTEM_SESSION_DIR "/var/lib/oprofile"

struct op_folder {
    char *path;        /* absolute, without links */
    char *session_dir; /* DIR, if the path is DIR/samples/NAME; else NULL */
};

struct op_folders {
    OP_ARRAY(struct op_folder) list; /* no folder twice */
};

/* Fills a zeroed list, which is to be freed whatever the result. Finding none is an error. */
int op_folders_find(const struct op_spec *spec, struct op_folders *folders, struct op_error *error);
void op_folders_free(struct op_folders *folders);
/* Returns whether `test`, one of libsession/control/client.h, holds for some folder's recorder. */
bool op_folders_have_recorder(const struct op_spec *spec, bool (*test)(const char *session_dir));
/* Asks the daemon that writes to the folder, if there is one and we may, for its latest samples. */
int op_folder_flush(const struct op_folder *folder, struct op_error *error);

#endif
