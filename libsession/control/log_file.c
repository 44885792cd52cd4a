#include "libsession/control/log_file.h"

#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#include "libutil/io.h"

struct op_log_file {
    const struct op_session_dir *dir;
    const char *name;
    pthread_mutex_t lock;
    int fd;
};

/* Reopens the log if it was moved or removed, and rotates it if `room` more bytes do not fit. */
static int prepare(struct op_log_file *log, size_t room)
{
    int samples = op_session_dir_samples(log->dir);
    if (samples < 0)
        return samples;
    bool usable = op_entry_is(samples, log->name, log->fd);
    if (usable && lseek(log->fd, 0, SEEK_END) + (off_t)room > OP_LOG_FILE_LIMIT) {
        char old[NAME_MAX + 1];
        snprintf(old, sizeof old, "%s.old", log->name);
        if (renameat(samples, log->name, samples, old))
            unlinkat(samples, log->name, 0);
        usable = false;
    }
    if (!usable) {
        op_close(&log->fd);
        log->fd = op_entry_claim(samples, log->name, O_WRONLY | O_APPEND,
                                 op_session_dir_read_access(log->dir, false));
    }
    close(samples);
    return log->fd < 0 ? log->fd : 0;
}

int op_log_file_open(const struct op_session_dir *dir, const char *name, struct op_log_file **log,
                     struct op_error *error)
{
    *log = malloc(sizeof **log);
    if (!*log)
        return op_fail_memory(error);
    **log = (struct op_log_file){dir, name, PTHREAD_MUTEX_INITIALIZER, -1};
    int status = prepare(*log, 0);
    if (!status)
        return 0;
    free(*log);
    *log = NULL;
    return op_fail(error, status, "cannot write %s/%s/%s: %m; choose another --session-dir",
                   dir->path, OP_SAMPLES_NAME, name);
}

void op_log_file_close(struct op_log_file *log)
{
    if (log)
        op_close(&log->fd);
    free(log);
}

void op_log_file_write(struct op_log_file *log, const char *text)
{
    struct iovec parts[] = {{(void *)text, strlen(text)}, {(void *)"\n", 1}};
    pthread_mutex_lock(&log->lock);
    prepare(log, parts[0].iov_len + 1);
    if (log->fd >= 0 && writev(log->fd, parts, 2) < 0)
        op_close(&log->fd);
    pthread_mutex_unlock(&log->lock);
}

void op_log_file_reopen(struct op_log_file *log)
{
    pthread_mutex_lock(&log->lock);
    prepare(log, 0);
    pthread_mutex_unlock(&log->lock);
}
