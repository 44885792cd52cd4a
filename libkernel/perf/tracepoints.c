#include "libkernel/perf/tracepoints.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <linux/mount.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "libproc/lines.h"
#include "libutil/io.h"
#include "libutil/sort.h"

#define USUAL_MOUNT "sys/kernel/tracing"
#define LIST_FILE "available_events"

static int open_mounted(int root)
{
    int fd = openat(root, USUAL_MOUNT, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (fd >= 0 && faccessat(fd, LIST_FILE, R_OK, AT_EACCESS))
        op_close(&fd);
    return fd < 0 ? -errno : fd;
}

/* The mount is attached to no folder. The C library has wrappers for these calls only from 2.36. */
static int mount_privately(void)
{
    int context = (int)syscall(SYS_fsopen, "tracefs", FSOPEN_CLOEXEC), fd = -1;
    if (context >= 0 && !syscall(SYS_fsconfig, context, FSCONFIG_CMD_CREATE, NULL, NULL, 0))
        fd = (int)syscall(SYS_fsmount, context, FSMOUNT_CLOEXEC, MOUNT_ATTR_RDONLY);
    op_close(&context);
    return fd < 0 ? -errno : fd;
}

static int explain(int mounted, int private, struct op_error *error)
{
    bool is_absent = mounted == -ENOENT;
    if (private == -ENODEV)
        return op_fail(error, -ENOTSUP,
                       "this kernel has no tracepoints: use one built with CONFIG_EVENT_TRACING");
    if (geteuid())
        return op_fail(
            error, -EACCES,
            "tracepoints are listed in tracefs, which %s: use sudo, or have root open it "
            "to your group with \"%smount -o remount,mode=750,gid=%u /" USUAL_MOUNT "\"",
            is_absent ? "is not mounted" : "you may not read",
            is_absent ? "mount -t tracefs nodev /" USUAL_MOUNT " && " : "", getegid());
    if (private == -ENOSYS)
        return op_fail(error, -ENOENT,
                       "tracepoints are listed in tracefs, which is not mounted: run \"mount -t "
                       "tracefs nodev /" USUAL_MOUNT "\"");
    return op_fail(error, private,
                   "tracepoints are listed in tracefs, which %s and cannot be mounted here: %m; "
                   "run this on the host, or give the container the host's /" USUAL_MOUNT,
                   is_absent ? "is not mounted" : "is not readable");
}

static int add_name(void *context, char *line)
{
    struct op_tracepoints *tracepoints = context;
    if (!strchr(line, ':'))
        return 0;
    const char *name = op_intern_string(&tracepoints->strings, line);
    return name ? OP_ARRAY_APPEND(&tracepoints->names, name) : -ENOMEM;
}

int op_tracepoints_open(int root, struct op_tracepoints *tracepoints, struct op_error *error)
{
    int mounted = open_mounted(root);
    *tracepoints = (struct op_tracepoints){.tracefs = mounted < 0 ? mount_privately() : mounted};
    if (tracepoints->tracefs < 0)
        return explain(mounted, tracepoints->tracefs, error);
    int status = op_visit_lines(tracepoints->tracefs, LIST_FILE, add_name, tracepoints);
    if (status)
        return op_fail(error, status, "cannot read " LIST_FILE " in tracefs: %m");
    op_sort_texts(tracepoints->names.items, tracepoints->names.count);
    return 0;
}

void op_tracepoints_free(struct op_tracepoints *tracepoints)
{
    op_close(&tracepoints->tracefs);
    OP_ARRAY_FREE(&tracepoints->names);
    op_intern_free(&tracepoints->strings);
}

int op_tracepoint_id(const struct op_tracepoints *tracepoints, const char *name, uint64_t *id,
                     struct op_error *error)
{
    char path[PATH_MAX];
    int subsystem = (int)strcspn(name, ":");
    snprintf(path, sizeof path, "events/%.*s/%s/id", subsystem, name, name + subsystem + 1);
    int64_t number;
    if (!op_read_number(tracepoints->tracefs, path, &number))
        return op_fail(error, -EACCES, "cannot read %s in tracefs%s", path,
                       geteuid() ? ": use sudo" : "");
    *id = (uint64_t)number;
    return 0;
}

/* The first row whose pattern matches a name applies. */
static const struct kind {
    const char *pattern, *description;
    unsigned traits;
} kinds[] = {
    {"syscalls:sys_enter_*", "Entries to one system call", OP_TRACEPOINT_IN_USER_CODE},
    {"syscalls:*", "Returns from one system call", OP_TRACEPOINT_IN_USER_CODE},
    {"raw_syscalls:sys_enter", "Entries to any system call", OP_TRACEPOINT_ANY_SYSTEM_CALL},
    {"raw_syscalls:sys_exit", "Returns from any system call", OP_TRACEPOINT_ANY_SYSTEM_CALL},
    {"sched:sched_wak[ei][un]*", "Wake-ups of a task, with the stack of whoever woke it",
     OP_TRACEPOINT_REACHES_OTHER_TASK},
    {"sched:sched_stat_*", "Updates of one of the scheduler's times",
     OP_TRACEPOINT_REACHES_OTHER_TASK | OP_TRACEPOINT_COUNTS_TIME},
    {"*", "Hits of a kernel tracepoint", 0},
};

static const struct kind *kind_of(const char *name)
{
    const struct kind *kind = kinds;
    while (kind < kinds + OP_COUNT_OF(kinds) - 1 && fnmatch(kind->pattern, name, 0) != 0)
        kind++;
    return kind;
}

unsigned op_tracepoint_traits(const char *name)
{
    return kind_of(name)->traits;
}

const char *op_tracepoint_description(const char *name)
{
    return kind_of(name)->description;
}
