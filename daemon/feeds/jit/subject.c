/*
 * A process's /tmp is held open from the first look on, because a container's mounts go with its
 * last process, and HotSpot writes its map as it exits. A map is followed on through an exec: the
 * next program may append to it or truncate it, and each line's time tells whose it is.
 */
#include "daemon/feeds/jit/subject.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "daemon/feeds/jit/stream.h"
#include "daemon/feeds/jit/v8_log.h"
#include "libproc/user_file.h"
#include "libutil/clock.h"
#include "libutil/io.h"
#include "libutil/text.h"

static const struct tmp_file {
    const char *prefix, *suffix;
    const struct op_jit_format *format;
} tmp_files[] = {
    {"perf-", ".map", &op_perf_map_format},
    {"pypy-", ".log", &op_pypy_log_format},
};

struct file {
    struct op_jit_source source;
    struct stat status; /* of what is open, or else of what was last refused */
    uint32_t charged_to;
    int folder; /* of a dump that is to be tidied away, else -1 */
};

struct op_jit_subject {
    struct op_jit_outlet *outlet;
    uint32_t pid;
    struct op_jit_life life;
    uint64_t sign;
    struct op_proc_owner owner;
    bool knows_owner; /* false if it ended before we could ask */
    bool visited, was_postponed;

    int tmp; /* the outlet's, one of its own, or -1 */
    struct stat tmp_status;
    struct op_jit_watch *tmp_watch;
    uint32_t tmp_charged_to;

    struct op_jit_stream stream;
    struct file maps[OP_COUNT_OF(tmp_files)];
    OP_ARRAY(struct file) dumps;
};

bool op_jit_is_marker(const char *path)
{
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    if (!strncmp(name, "memfd:", 6))
        name += 6;
    return !strncmp(name, "jit-", 4) &&
           (!fnmatch("*.dump", name, 0) || !fnmatch("*.dump (deleted)", name, 0));
}

uint32_t op_jit_pid_in_name(const char *name)
{
    for (size_t i = 0; i < OP_COUNT_OF(tmp_files); i++) {
        size_t length = strlen(tmp_files[i].prefix);
        if (strncmp(name, tmp_files[i].prefix, length) != 0)
            continue;
        const char *number = name + length, *end = strchrnul(number, '.');
        uint64_t pid;
        if (!strcmp(end, tmp_files[i].suffix) &&
            op_parse_decimal(number, (size_t)(end - number), &pid) && pid <= INT32_MAX)
            return (uint32_t)pid;
    }
    return 0;
}

static void name_tmp_file(const struct op_jit_subject *subject, size_t kind, char name[static 32])
{
    snprintf(name, 32, "%s%u%s", tmp_files[kind].prefix, subject->owner.inner_pid,
             tmp_files[kind].suffix);
}

static bool hold_descriptor(struct op_jit_subject *subject, const char *what)
{
    if (op_jit_outlet_hold(subject->outlet, subject->owner.uid))
        return true;
    op_jit_outlet_refuse(subject->outlet, subject->pid, what,
                         "too many files of this user are being followed");
    return false;
}

static void close_file(struct op_jit_subject *subject, struct file *file)
{
    if (!file->source.tail)
        return;
    op_jit_tail_close(file->source.tail);
    op_jit_outlet_release(subject->outlet, file->charged_to);
    if (file->folder >= 0)
        op_jit_remove_v8_logs(&subject->owner, file->folder);
    op_close(&file->folder);
    file->source.tail = NULL;
}

/* For a file that gives way to another. A writer that outruns us cannot keep us here. */
static void drain_and_close(struct op_jit_subject *subject, struct file *file)
{
    for (int turn = 0; turn < 16 && op_jit_outlet_has_time(subject->outlet, subject->owner.uid) &&
                       op_jit_stream_read(&subject->stream, &file->source);)
        turn++;
    close_file(subject, file);
}

/* Returns a descriptor of the process's root folder, or a negative errno. */
static int open_root(const struct op_jit_subject *subject)
{
    int root = op_proc_open(subject->outlet->root, subject->pid, "root", O_PATH | O_DIRECTORY);
    /* The first thread may have ended before the others. */
    struct op_id_list tids = {0};
    if (root < 0 && !op_proc_tids(subject->outlet->root, subject->pid, &tids) && tids.count > 1) {
        char path[32];
        snprintf(path, sizeof path, "task/%u/root", tids.items[tids.items[0] == subject->pid]);
        root = op_proc_open(subject->outlet->root, subject->pid, path, O_PATH | O_DIRECTORY);
    }
    OP_ARRAY_FREE(&tids);
    return root;
}

/* Whether some process runs under this pid now. A zombie has no root, so it does not count. */
static bool pid_is_in_use(const struct op_jit_subject *subject)
{
    int root = open_root(subject);
    bool in_use = root != -ENOENT && root != -ESRCH;
    op_close(&root);
    return in_use;
}

/*
 * Whether the last write to a file can be taken for this process's. A file's name holds only the
 * pid as its writer sees it, and a restarted container has the same pid and often the same /tmp.
 */
static bool is_own_write(void *context, const struct op_jit_format *format,
                         const struct stat *status)
{
    const struct op_jit_subject *subject = context;
    bool has_our_pids = subject->owner.inner_pid == subject->pid &&
                        (subject->knows_owner || format != &op_jitdump_format);
    /* If a container has ended, the file waits until the collector tells us when that was. */
    if (!subject->life.death)
        return has_our_pids || pid_is_in_use(subject);
    /* A file's time stamp can be a tick early, but never late, so no write of its own is lost. */
    uint64_t since_death = op_now() - subject->life.death;
    if (op_nanoseconds(status->st_mtim) + since_death <= op_clock_read(CLOCK_REALTIME))
        return true;
    /* In our own pid namespace, a script may write the map for a process that has just ended. */
    return has_our_pids && !pid_is_in_use(subject);
}

/* Returns true, and logs it, if the process has ended and the file is now a later one's. */
static bool is_taken_over(struct op_jit_subject *subject, const struct op_jit_format *format,
                          const struct stat *status)
{
    if (!subject->life.death || is_own_write(subject, format, status))
        return false;
    char what[48];
    snprintf(what, sizeof what, "the rest of its %s", format->name);
    op_jit_outlet_refuse(subject->outlet, subject->pid, what,
                         "it was written after the process had ended, so it is another's");
    return true;
}

/* `file` has the status of `found`, and the rest of it is set here. */
static void open_file(struct op_jit_subject *subject, struct file *file, int found,
                      const struct op_jit_format *format, uint64_t birth)
{
    char what[32];
    const char *reason;
    snprintf(what, sizeof what, "its %s", format->name);
    file->folder = -1;
    file->charged_to = subject->owner.uid;
    file->source = (struct op_jit_source){
        .format = format,
        .uid = file->status.st_uid,
        .birth = birth,
        .sign = subject->sign,
        .older_than_us = subject->life.found && !subject->visited,
    };
    if (format != &op_jitdump_format && subject->tmp == subject->outlet->tmp &&
        S_ISREG(file->status.st_mode) && file->status.st_mode & S_IWOTH) {
        op_jit_outlet_refuse(subject->outlet, subject->pid, what,
                             "any user may write to it; give the process a stricter umask");
        return;
    }
    if (is_taken_over(subject, format, &file->status) || !hold_descriptor(subject, what))
        return;
    int fd = op_user_open(&subject->owner, found, &file->status, &reason);
    if (fd >= 0) {
        reason = "out of memory";
        file->source.tail =
            op_jit_tail_open(subject->outlet, fd, subject->pid, format,
                             format == &op_jitdump_format ? 0 : birth, is_own_write, subject);
    }
    if (!file->source.tail) {
        op_jit_outlet_release(subject->outlet, file->charged_to);
        op_jit_outlet_refuse(subject->outlet, subject->pid, what, reason);
    }
}

static bool is_known(const struct file *file, const struct stat *status)
{
    const struct stat *known = &file->status;
    return op_same_file(known, status) &&
           (file->source.tail ||
            (known->st_uid == status->st_uid && known->st_mode == status->st_mode));
}

static void look_for_map(struct op_jit_subject *subject, size_t kind)
{
    char name[32];
    name_tmp_file(subject, kind, name);
    struct file *file = &subject->maps[kind];
    struct stat status;
    int found = op_user_find(&subject->owner, subject->tmp, name, O_NOFOLLOW);
    if (found >= 0 && !fstat(found, &status) && !is_known(file, &status)) {
        drain_and_close(subject, file);
        file->status = status;
        open_file(subject, file, found, tmp_files[kind].format, subject->life.birth);
    }
    op_close(&found);
}

/* The mapping itself leads to the file, even a deleted one; but it takes privileges, and may be
 * gone. */
static int find_dump(const struct op_jit_subject *subject, const struct op_jit_marker *marker,
                     int root, struct stat *status)
{
    char path[96];
    snprintf(path, sizeof path, "proc/%u/map_files/%" PRIx64 "-%" PRIx64, subject->pid,
             marker->start, marker->end);
    for (int attempt = 0; attempt < 3; attempt++) {
        int found = attempt == 0   ? openat(subject->outlet->root, path, O_PATH | O_CLOEXEC)
                    : attempt == 1 ? op_user_find(&subject->owner, root, marker->path, O_NOFOLLOW)
                                   : op_user_find(&subject->owner, subject->outlet->root,
                                                  marker->path, O_NOFOLLOW);
        /* On an overlay, older kernels report the inode of the layer beneath. */
        bool by_own_path = attempt == 1 && root != subject->outlet->root;
        if (found >= 0 && !fstat(found, status) &&
            (by_own_path || !marker->inode || status->st_ino == marker->inode))
            return found;
        op_close(&found);
    }
    return -ENOENT;
}

/* At once, since it may lie in the working directory of a program that minds. */
static void tidy_dump(struct op_jit_subject *subject, struct file *file, int root, const char *path)
{
    const char *slash = strrchr(path, '/');
    char folder[PATH_MAX];
    if (!slash)
        return;
    snprintf(folder, sizeof folder, "%.*s", (int)(slash - path + 1), path);
    file->folder = op_user_find(&subject->owner, root, folder, O_DIRECTORY);
    if (file->folder >= 0)
        op_user_remove(&subject->owner, file->folder, slash + 1, &file->status);
}

/* A fork copies the marker with all other mappings, while the dump goes on as the parent's. */
static bool is_inherited(const struct op_jit_subject *subject, const struct op_jit_marker *marker)
{
    const char *slash = strrchr(marker->path, '/');
    const char *name = strstr(slash ? slash : marker->path, "jit-");
    unsigned long pid = name ? strtoul(name + 4, NULL, 10) : 0;
    struct op_proc_stat own, parent;
    return marker->life.found && pid != subject->owner.inner_pid &&
           !op_proc_stat(subject->outlet->root, subject->pid, 0, &own) &&
           !op_proc_stat(subject->outlet->root, own.parent_pid, 0, &parent) &&
           own.layout == parent.layout;
}

static void follow_marker(struct op_jit_subject *subject, const struct op_jit_marker *marker,
                          int root)
{
    struct stat status;
    int found = find_dump(subject, marker, root, &status);
    if (found < 0) {
        op_jit_outlet_refuse(subject->outlet, subject->pid, "its jitdump",
                             "it is gone, or out of its user's reach");
        return;
    }
    struct file *file = NULL;
    for (size_t i = 0; i < subject->dumps.count; i++) {
        if (op_same_file(&subject->dumps.items[i].status, &status))
            file = &subject->dumps.items[i];
    }
    if (file && file->source.birth != marker->life.birth) {
        close_file(subject, file); /* the next program has taken it over */
    } else if (!file && subject->dumps.count >= OP_JIT_MARKER_LIMIT) {
        op_jit_outlet_refuse(subject->outlet, subject->pid, "a jitdump", "it has 8 already");
    } else if (!file) {
        file = OP_ARRAY_PUSH(&subject->dumps);
    }
    if (file && !file->source.tail) {
        file->status = status;
        open_file(subject, file, found, &op_jitdump_format, marker->life.birth);
        file->source.inherited = is_inherited(subject, marker);
        if (file->source.tail && subject->life.tidy)
            tidy_dump(subject, file, root, marker->path);
    }
    op_close(&found);
}

static void leave_tmp(struct op_jit_subject *subject)
{
    if (subject->tmp >= 0 && subject->tmp != subject->outlet->tmp) {
        op_jit_watch_end(subject->tmp_watch);
        op_close(&subject->tmp);
        op_jit_outlet_release(subject->outlet, subject->tmp_charged_to);
    }
    subject->tmp_watch = NULL;
    subject->tmp = -1;
}

static void enter_tmp(struct op_jit_subject *subject, int root)
{
    struct op_jit_outlet *outlet = subject->outlet;
    struct stat status;
    int tmp = op_user_find(&subject->owner, root, "tmp", O_DIRECTORY);
    if (tmp >= 0 && !fstat(tmp, &status) &&
        (subject->tmp < 0 || !op_same_file(&status, &subject->tmp_status))) {
        leave_tmp(subject);
        subject->tmp_status = status;
        if (outlet->tmp >= 0 && op_same_file(&status, &outlet->tmp_status)) {
            subject->tmp = outlet->tmp;
        } else if (hold_descriptor(subject, "its /tmp")) {
            subject->tmp_charged_to = subject->owner.uid;
            subject->tmp_watch = op_jit_watch_folder(outlet->watcher, tmp);
            subject->tmp = tmp;
            return;
        }
    }
    op_close(&tmp);
}

static void look(struct op_jit_subject *subject, const struct op_jit_errand *errand)
{
    struct op_jit_outlet *outlet = subject->outlet;
    struct op_proc_owner owner;
    int root = -1;
    if (!subject->life.death && !op_proc_owner(outlet->root, subject->pid, &owner)) {
        subject->owner = owner;
        subject->knows_owner = true;
        subject->stream.uid = owner.uid;
        root = open_root(subject);
    }
    if (root >= 0) {
        enter_tmp(subject, root);
    } else if (subject->tmp < 0 && subject->owner.inner_pid == subject->pid) {
        /* It ended before we could ask. A map written in its lifetime can hardly be another's. */
        subject->tmp = outlet->tmp;
        subject->tmp_status = outlet->tmp_status;
    }
    for (size_t i = 0; i < errand->marker_count; i++)
        follow_marker(subject, &errand->markers[i], root >= 0 ? root : outlet->root);
    for (size_t kind = 0; subject->tmp >= 0 && kind < OP_COUNT_OF(tmp_files); kind++)
        look_for_map(subject, kind);
    op_close(&root);
}

static bool read_file(struct op_jit_subject *subject, struct file *file,
                      struct op_jit_findings *findings)
{
    struct stat status;
    if (file->source.tail && subject->life.death && !op_jit_tail_stat(file->source.tail, &status) &&
        is_taken_over(subject, file->source.format, &status))
        close_file(subject, file);
    if (file->source.tail && !op_jit_outlet_has_time(subject->outlet, subject->owner.uid)) {
        if (!subject->was_postponed)
            op_jit_outlet_refuse(subject->outlet, subject->pid, "to keep up with its files",
                                 "its user writes too much, so names will come late");
        subject->was_postponed = findings->postponed = findings->has_files = true;
        return true;
    }
    bool more = op_jit_stream_read(&subject->stream, &file->source);
    findings->more |= more;
    findings->has_files |= file->source.tail != NULL;
    findings->needs_polling |= file->source.tail && !op_jit_tail_is_live(file->source.tail);
    return more;
}

void op_jit_subject_visit(struct op_jit_subject *subject, const struct op_jit_errand *errand,
                          struct op_jit_findings *findings)
{
    uint64_t began = op_now();
    /* A later process with this pid must not inherit the refusals of the earlier one. */
    for (size_t kind = 0; kind < OP_COUNT_OF(tmp_files); kind++) {
        if (errand->life.birth != subject->life.birth && !subject->maps[kind].source.tail)
            subject->maps[kind].status = (struct stat){0};
    }
    subject->life = errand->life;
    subject->sign = errand->sign;
    subject->stream.death = errand->life.death;
    if (errand->look || errand->marker_count)
        look(subject, errand);
    subject->visited = true;
    subject->stream.has_map_and_dump = subject->dumps.count && subject->maps[0].source.tail;

    *findings = (struct op_jit_findings){
        .folder_id = op_jit_watch_id(subject->tmp_watch),
        .inner_pid = subject->owner.inner_pid,
    };
    for (size_t i = subject->dumps.count; i--;) {
        struct file *dump = &subject->dumps.items[i];
        bool more = read_file(subject, dump, findings);
        if (!dump->source.tail || (!more && dump->source.birth != subject->life.birth)) {
            close_file(subject, dump);
            *dump = subject->dumps.items[--subject->dumps.count];
        }
    }
    for (size_t kind = 0; kind < OP_COUNT_OF(tmp_files); kind++)
        read_file(subject, &subject->maps[kind], findings);
    op_jit_outlet_spend_time(subject->outlet, subject->owner.uid, began);
}

struct op_jit_subject *op_jit_subject_create(struct op_jit_outlet *outlet, uint32_t pid)
{
    struct op_jit_subject *subject = malloc(sizeof *subject);
    if (subject)
        *subject = (struct op_jit_subject){
            .outlet = outlet,
            .pid = pid,
            .owner = {.uid = geteuid(), .gid = getegid(), .inner_pid = pid},
            .tmp = -1,
            .stream = {.outlet = outlet, .pid = pid},
        };
    return subject;
}

void op_jit_subject_destroy(struct op_jit_subject *subject)
{
    if (!subject)
        return;
    for (size_t kind = 0; kind < OP_COUNT_OF(tmp_files); kind++) {
        struct file *map = &subject->maps[kind];
        char name[32];
        name_tmp_file(subject, kind, name);
        if (map->source.tail && subject->life.tidy)
            op_user_remove(&subject->owner, subject->tmp, name, &map->status);
        close_file(subject, map);
    }
    for (size_t i = 0; i < subject->dumps.count; i++)
        close_file(subject, &subject->dumps.items[i]);
    OP_ARRAY_FREE(&subject->dumps);
    leave_tmp(subject);
    op_jit_stream_free(&subject->stream);
    free(subject);
}
