/*
 * Has the kernel report changes to files, so that a program which runs again and again need not be
 * checked each time. A watch does not block an unmount, and does not keep a deleted file's space.
 * Any thread may call these functions, and only op_file_watch_begin() may hang.
 */
#ifndef DAEMON_HELPER_FILE_WATCH_H
#define DAEMON_HELPER_FILE_WATCH_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct op_file_watcher;
struct op_file_watch;

/* Returns NULL if memory runs out, or if the user has no inotify instance left. */
struct op_file_watcher *op_file_watcher_create(dev_t root_device);
/* End every watch first. It takes NULL. */
void op_file_watcher_destroy(struct op_file_watcher *watcher);

/*
 * Borrows `fd`. Returns NULL if the file cannot be watched, or if it could change without this
 * kernel knowing, as on NFS. A change during the call may go unreported, so check the file after
 * it.
 */
struct op_file_watch *op_file_watch_begin(struct op_file_watcher *watcher, int fd);
/* It takes NULL. */
void op_file_watch_end(struct op_file_watch *watch);
/*
 * Returns false if by `time` the file was written, touched, moved, deleted or unmounted. It costs a
 * system call only if `time` is later than the watcher's last one. A NULL watch gives false.
 */
bool op_file_watch_is_quiet(struct op_file_watch *watch, uint64_t time);

#endif
