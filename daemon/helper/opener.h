/*
 * Decides for how long each mapped file is held open, and does the opening and closing.
 *
 * A file may be deleted, or its container may end, before its samples are read, so it is opened as
 * soon as it is mapped. But an open file blocks an unmount and keeps a deleted file's space, so it
 * is held only while a process maps it, which has those effects anyway. If samples still need the
 * file at that point, the sandbox first copies what it needs in order to answer without it.
 *
 * Any call on a file may hang with its file system. So the functions here only note what is wanted,
 * and threads of the opener's own carry it out after op_opener_wake(). Only op_file_borrow() waits
 * for them.
 */
#ifndef DAEMON_HELPER_OPENER_H
#define DAEMON_HELPER_OPENER_H

#include <stdatomic.h>
#include <sys/queue.h>

#include "daemon/helper/examination.h"
#include "libproc/mapping.h"
#include "libutil/log.h"
#include "libutil/quota.h"
#include "sandbox/protocol.h"

struct op_opener;

/* Where a process maps a file. */
struct op_file_place {
    uint32_t pid;
    uint64_t start, end;
};

/* What is known of a file's content. */
struct op_file_state {
    int fd;          /* -1 while the file is closed */
    bool mapped;     /* by some running process */
    bool is_watched; /* since it is likely to be mapped again; only op_file_borrow() tells this */
    struct op_file_identity identity;
    unsigned version;
    unsigned oldest_equal_version; /* the versions since this one differ only in their times */
};

/* A file that some process maps. References may be taken and dropped on any thread. */
struct op_file {
    _Atomic unsigned references;
    _Atomic unsigned version;  /* rises whenever the file may have been rewritten in place */
    _Atomic bool unloaded;     /* a process that mapped it was found to have unmapped it */
    _Atomic bool is_installed; /* it is on the root file system, and has not changed for a while */
    struct op_opener *opener;
    uint32_t user;       /* whose quotas it counts against; see libutil/quota.h */
    struct op_mmap seen; /* its path is this file's own copy, without " (deleted)" */
    enum op_file_kind kind;
    bool unusable; /* the loader's thread has given up on it */

    /* The rest is private, and is guarded by the opener's lock. */
    struct op_file_state state;
    struct op_file_place place;
    struct op_file_place checked_place; /* for op_file_check_unloaded() */
    uint64_t copied_at;
    uint64_t first_mapped;  /* the time of the first mmap, or 0 if it is unknown */
    struct op_quota *quota; /* the one that its descriptor counts against */
    enum op_file_part needed, copied;
    unsigned requests;
    bool borrowed, close_early, copy_ordered, was_refused;
    bool hold_deferred, scheduled, overdue;
    bool may_recur;              /* see op_file_expect_again() */
    bool is_at_its_path;         /* so it can be opened after its process has ended */
    struct op_file_watch *watch; /* since it was last identified; or NULL */
    STAILQ_ENTRY(op_file) link;
};

struct op_opener_options {
    int root; /* a descriptor of "/", or -1 to open files by their paths alone */
    struct op_log *log;
    /*
     * Asks that the sandbox copy what is needed of a file, and that op_file_copied() be called
     * afterwards. It must neither wait nor call the opener. It returns false if it cannot ask.
     */
    bool (*order_copy)(void *context, struct op_file *file, enum op_file_part part);
    void *context;
};

/* Returns 0 or a negative errno. The opener uses the log and the context until it is stopped. */
int op_opener_start(const struct op_opener_options *options, struct op_opener **result);
/* The opener is freed with its last file, or never if one of its threads hangs. */
void op_opener_stop(struct op_opener *opener);
/* Has the threads do what was asked since the last call. They are not woken for each request,
 * because a wake-up costs more than most requests do. */
void op_opener_wake(struct op_opener *opener);
/* Returns how many files were left closed for lack of descriptors since the last call. */
uint64_t op_opener_take_refusals(struct op_opener *opener);

/*
 * The file counts as mapped until op_file_unmapped(), but is not opened yet. `time` is when the
 * process mapped it, or 0 if that is unknown.
 */
struct op_file *op_file_create(struct op_opener *opener, uint32_t user, uint32_t pid, uint64_t time,
                               const struct op_mmap *mapping);
/* Returns a file that may be the debug file of `image`, or NULL if memory runs out. */
struct op_file *op_file_create_debug(struct op_file *image, const char *path);
struct op_file *op_file_retain(struct op_file *file);
void op_file_release(struct op_file *file);

/* Says whether later processes are likely to map the file. While they are, a file that has not
 * changed for a minute is watched, from its next examination on. */
void op_file_expect_again(struct op_file *file, bool may_recur);

enum op_file_watch_state {
    OP_WATCH_NONE,  /* the file is not watched */
    OP_WATCH_QUIET, /* it is as it was when it was examined */
    OP_WATCH_FIRED, /* it has been written, touched, moved, deleted or unmounted */
};

/* Tells what the file's watch had reported by `time`. */
enum op_file_watch_state op_file_watch_state(struct op_file *file, uint64_t time);
/* Says that a process has mapped the file at `time`, and has it opened or checked for a change.
 * Returns false if this mapping calls for neither, though an earlier sample may. */
bool op_file_examine(struct op_file *file, struct op_file_place place, uint64_t time);
/* Says that questions about this much of the file will come, and where it can be found. */
void op_file_need(struct op_file *file, enum op_file_part part, struct op_file_place place);
/* Has it checked whether the file is still at `place`. If not, the file is copied and closed. */
void op_file_check_unloaded(struct op_file *file, struct op_file_place place);
/* Says that no running process maps the file any more. */
void op_file_unmapped(struct op_file *file);
void op_file_copied(struct op_file *file, enum op_file_part part);

enum op_borrowing {
    OP_BORROW_AS_IT_IS, /* a closed file stays closed, though it is checked for a change */
    OP_BORROW_FRESH,    /* a closed file is opened again, and an open one is checked */
};

/*
 * Waits up to two seconds for pending work, and fills in `state`. Its descriptor stays open until
 * op_file_give_back(), which must follow in any case. Returns false if the file was never found.
 * Only one thread may borrow files.
 */
bool op_file_borrow(struct op_file *file, enum op_borrowing how, struct op_file_state *state);
void op_file_give_back(struct op_file *file);

#endif
