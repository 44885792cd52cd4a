/* Finds a file, tells what it holds and has it watched. Any of that may hang with a file system. */
#ifndef DAEMON_HELPER_EXAMINATION_H
#define DAEMON_HELPER_EXAMINATION_H

#include <sys/types.h>

#include "daemon/helper/file_watch.h"
#include "libproc/mapping.h"
#include "libutil/clock.h"
#include "sandbox/protocol.h"

/* A file that has not changed for this long is unlikely to be in the middle of being rebuilt. */
#define OP_FILE_NEW_TIME (60 * OP_SECOND)

enum op_file_kind {
    OP_FILE_MAPPED,
    OP_FILE_VDSO,  /* is copied from the memory of a process that maps it */
    OP_FILE_DEBUG, /* is found by its path alone, and is open only while it is borrowed */
};

struct op_examiner {
    int root; /* a borrowed descriptor of "/", or -1 to open files by their paths alone */
    dev_t root_device;
    struct op_file_watcher *watcher; /* or NULL */
};

struct op_examination {
    enum op_file_kind kind;
    struct op_mmap mapping;
    uint32_t pid, user;
    uint64_t first_mapped;         /* the time of the first mmap, or 0 if it is unknown */
    struct op_file_identity known; /* all zeroes if the file was never identified */
    int open_fd;                   /* borrowed; -1 if the file is closed */
    bool must_open, wants_watch;

    /* These are the results. Set `fd` to -ENOENT and zero the rest. */
    int fd;                           /* a new descriptor for the caller, or a negative errno */
    struct op_file_identity identity; /* all zeroes unless it was identified anew */
    bool blocks_unmount;              /* and it is small enough to be copied and closed at once */
    bool is_installed;                /* the new identity is old, and is on the root file system */
    struct op_file_watch *watch;      /* a new one for the caller, if the file is old; or NULL */
    bool is_at_its_path;              /* in our own root; it is known if there is a watch */
};

void op_examine(const struct op_examiner *examiner, struct op_examination *job);

#endif
