/* Entries of a directory that another user may own: no link is followed, and nothing blocks. */
#ifndef LIBSESSION_CONTROL_ENTRY_H
#define LIBSESSION_CONTROL_ENTRY_H

#include <stdbool.h>
#include <stddef.h>
#include <sys/stat.h>
#include <sys/types.h>

/* All of these return 0 or a descriptor, or else a negative errno. */

/* The owner, group and mode for an entry; -1 leaves the owner or the group as it is. */
struct op_access {
    uid_t owner;
    gid_t group;
    mode_t mode;
};

int op_access_apply(int fd, struct op_access access);

/* True for a regular file that has no other hard link. */
bool op_is_plain_file(const struct stat *file);
/* Whether the name still leads to the open file. */
bool op_entry_is(int directory, const char *name, int fd);
/* Opens a plain file; -EINVAL for anything else. One that `flags` create is private. */
int op_entry_open(int directory, const char *name, int flags);
/* Opens or creates a plain file with this access, in place of a link or whatever else is there. */
int op_entry_claim(int directory, const char *name, int flags, struct op_access access);
/* Opens or creates a folder, and gives it this access. */
int op_entry_claim_folder(int directory, const char *name, struct op_access access);
/*
 * Replaces a file that everyone may read, so that readers see the old content or the new. On a full
 * disk they may see a mixture for a moment.
 */
int op_entry_publish(int directory, const char *name, const void *content, size_t size);
/* Visits all but "." and "..", and returns the first failure. */
int op_entry_each(int directory, int (*visit)(int directory, const char *name, void *context),
                  void *context);
/* Removes a file, or a folder with all that is in it. What is not there is no error. */
int op_entry_remove(int directory, const char *name);

#endif
