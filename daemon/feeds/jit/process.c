/*
 * A process's /tmp is held open from the first search on, because a container's mounts go with its
 * last process, and HotSpot writes its map as it exits. A map is followed on through an exec: the
 * next program may append to it or truncate it, and each line's time tells whose it is.
 */
#include "daemon/feeds/jit/process.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "daemon/feeds/jit/events.h"
#include "daemon/feeds/jit/stream.h"
#include "libproc/mapped_file.h"
#include "libproc/user_file.h"
#include "libruntime/js/js.h"
#include "libutil/clock.h"
#include "libutil/io.h"
#include "libutil/text.h"

/* A map that has been replaced is read at most this many more times, so that a writer who outruns
 * us cannot hold up the new map. */
#define FINAL_READ_LIMIT 8

/* The files in /tmp that are named after their process. All are called maps here. */
static const struct {
    const char *prefix, *suffix;
    const struct op_jit_format *format;
} map_kinds[] = {
    {"perf-", ".map", &op_perf_map_format},
    {"pypy-", ".log", &op_pypy_log_format},
};

struct op_jit_process {
    struct op_jit_context *context;
    uint32_t pid;
    struct op_jit_lifetime lifetime;
    uint64_t first_code_time;
    struct op_proc_owner owner;
    bool knows_owner; /* false if it ended before we could ask */
    bool visited, was_postponed;

    int tmp; /* the context's, a descriptor of its own, or -1 */
    struct stat tmp_status;
    struct op_jit_watch *tmp_watch;
    uint32_t tmp_charged_uid;

    struct op_jit_stream stream;
    struct op_jit_file maps[OP_COUNT_OF(map_kinds)];
    OP_ARRAY(struct op_jit_file) dumps;
};

uint32_t op_jit_pid_in_name(const char *name)
{
    for (size_t i = 0; i < OP_COUNT_OF(map_kinds); i++) {
        size_t length = strlen(map_kinds[i].prefix);
        if (strncmp(name, map_kinds[i].prefix, length) != 0)
            continue;
        const char *number = name + length, *end = strchrnul(number, '.');
        uint64_t pid;
        if (!strcmp(end, map_kinds[i].suffix) &&
            op_parse_decimal(number, (size_t)(end - number), &pid) && pid <= INT32_MAX)
            return (uint32_t)pid;
    }
    return 0;
}

static void name_map(const struct op_jit_process *process, size_t kind, char name[static 32])
{
    snprintf(name, 32, "%s%u%s", map_kinds[kind].prefix, process->owner.inner_pid,
             map_kinds[kind].suffix);
}

static void refuse(struct op_jit_process *process, const char *what, const char *reason)
{
    op_jit_log(process->context, process->pid, "refused its %s: %s", what, reason);
}

static bool take_descriptor(struct op_jit_process *process, const char *what)
{
    bool granted = op_jit_take_descriptor(process->context, process->owner.uid);
    if (!granted)
        refuse(process, what, "too many files of this user are being followed");
    return granted;
}

/* Returns a descriptor of the process's root folder, or a negative errno. */
static int open_root(const struct op_jit_process *process)
{
    int our_root = process->context->root;
    int root = op_proc_open(our_root, process->pid, "root", O_PATH | O_DIRECTORY);
    /* The first thread may have ended before the others. */
    struct op_id_list tids = {0};
    if (root < 0 && !op_proc_tids(our_root, process->pid, &tids) && tids.count > 1) {
        char path[32];
        snprintf(path, sizeof path, "task/%u/root", tids.items[tids.items[0] == process->pid]);
        root = op_proc_open(our_root, process->pid, path, O_PATH | O_DIRECTORY);
    }
    OP_ARRAY_FREE(&tids);
    return root;
}

/* Whether some process runs under this pid now. A zombie has no root, so it does not count. */
static bool pid_is_in_use(const struct op_jit_process *process)
{
    int root = open_root(process);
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
    const struct op_jit_process *process = context;
    bool in_our_namespace = process->owner.inner_pid == process->pid &&
                            (process->knows_owner || format != &op_jitdump_format);
    /* If a container has ended, its files wait until the collector tells us when that was. */
    if (!process->lifetime.death)
        return in_our_namespace || pid_is_in_use(process);
    /* A file's time stamp can be a tick early, but never late, so no write of its own is lost. */
    uint64_t since_death = op_now() - process->lifetime.death;
    if (op_nanoseconds(status->st_mtim) + since_death <= op_clock_read(CLOCK_REALTIME))
        return true;
    /* In our own pid namespace, a script may write the map for a process that has just ended. */
    return in_our_namespace && !pid_is_in_use(process);
}

/* Returns true, and logs it, if the process has ended and the file is now a later one's. */
static bool is_taken_over(struct op_jit_process *process, const struct op_jit_file *file)
{
    if (!process->lifetime.death || is_own_write(process, file->format, &file->status))
        return false;
    refuse(process, file->format->name,
           "it was written after the process had ended, so the rest of it is another's");
    return true;
}

/* `found` is an O_PATH descriptor with that `status`. The file has no tail if it was refused. */
static struct op_jit_file open_file(struct op_jit_process *process, int found,
                                    const struct stat *status, const struct op_jit_format *format,
                                    uint64_t birth)
{
    struct op_jit_file file = {
        .format = format,
        .status = *status,
        .birth = birth,
        .first_code_time = process->first_code_time,
        .older_than_us = process->lifetime.found && !process->visited,
        .charged_uid = process->owner.uid,
        .folder = -1,
    };
    bool is_map = format != &op_jitdump_format;
    if (is_map && process->tmp == process->context->tmp && S_ISREG(status->st_mode) &&
        status->st_mode & S_IWOTH) {
        refuse(process, format->name,
               "any user may write to it; give the process a stricter umask");
        return file;
    }
    if (is_taken_over(process, &file) || !take_descriptor(process, format->name))
        return file;
    const char *reason;
    int fd = op_user_open(&process->owner, found, status, &reason);
    if (fd >= 0)
        file.tail = op_jit_tail_open(process->context, fd, process->pid, format, is_map ? birth : 0,
                                     is_own_write, process);
    if (!file.tail) {
        op_jit_return_descriptor(process->context, file.charged_uid);
        refuse(process, format->name, fd < 0 ? reason : "out of memory");
    }
    return file;
}

/* Deletes the log that V8 writes beside a jitdump, unless it holds what the user asked for. */
static void delete_v8_log(const struct op_proc_owner *owner, int folder, const char *name)
{
    struct stat status;
    const char *reason;
    char text[16384] = "";
    int found = op_user_find(owner, folder, name, O_NOFOLLOW);
    int fd =
        found >= 0 && !fstat(found, &status) ? op_user_open(owner, found, &status, &reason) : -1;
    if (fd >= 0 && op_pread_all(fd, text, sizeof text - 1, 0) >= 0 && op_js_log_is_unused(text))
        op_user_remove(owner, folder, name, &status);
    op_close(&fd);
    op_close(&found);
}

static void delete_v8_logs(const struct op_proc_owner *owner, int folder)
{
    DIR *listing = op_open_listing(folder, ".");
    if (!listing)
        return;
    for (struct dirent *entry; (entry = readdir(listing));) {
        if (op_js_is_log_name(entry->d_name, owner->inner_pid))
            delete_v8_log(owner, folder, entry->d_name);
    }
    closedir(listing);
}

static void close_file(struct op_jit_process *process, struct op_jit_file *file)
{
    if (!file->tail)
        return;
    op_jit_tail_close(file->tail);
    file->tail = NULL;
    op_jit_return_descriptor(process->context, file->charged_uid);
    if (file->folder >= 0)
        delete_v8_logs(&process->owner, file->folder);
    op_close(&file->folder);
}

/* Whether this is the file that is open, or one that was refused and would be refused again. */
static bool is_known(const struct op_jit_file *file, const struct stat *status)
{
    const struct stat *known = &file->status;
    return op_same_file(known, status) &&
           (file->tail || (known->st_uid == status->st_uid && known->st_mode == status->st_mode));
}

static void search_for_map(struct op_jit_process *process, size_t kind)
{
    char name[32];
    name_map(process, kind, name);
    struct op_jit_file *map = &process->maps[kind];
    struct stat status;
    int found = op_user_find(&process->owner, process->tmp, name, O_NOFOLLOW);
    if (found >= 0 && !fstat(found, &status) && !is_known(map, &status)) {
        for (int reads = 0; reads < FINAL_READ_LIMIT; reads++) {
            if (!op_jit_has_time(process->context, process->owner.uid) ||
                !op_jit_stream_read(&process->stream, map))
                break;
        }
        close_file(process, map);
        *map = open_file(process, found, &status, map_kinds[kind].format, process->lifetime.birth);
    }
    op_close(&found);
}

/* A jitdump is deleted as soon as it is open, since it may lie in a program's working directory. */
static void delete_dump(struct op_jit_process *process, struct op_jit_file *dump, int root,
                        const char *path)
{
    const char *slash = strrchr(path, '/');
    char folder[PATH_MAX];
    if (!slash)
        return;
    snprintf(folder, sizeof folder, "%.*s", (int)(slash - path + 1), path);
    dump->folder = op_user_find(&process->owner, root, folder, O_DIRECTORY);
    if (dump->folder >= 0)
        op_user_remove(&process->owner, dump->folder, slash + 1, &dump->status);
}

/* A child that has not run a new program maps its parent's jitdump, which the parent writes on. */
static bool is_inherited(const struct op_jit_process *process, const char *path)
{
    const char *slash = strrchr(path, '/');
    const char *name = strstr(slash ? slash : path, "jit-");
    unsigned long pid = name ? strtoul(name + 4, NULL, 10) : 0;
    struct op_proc_stat own, parent;
    return pid != process->owner.inner_pid &&
           !op_proc_stat(process->context->root, process->pid, 0, &own) &&
           !op_proc_stat(process->context->root, own.parent_pid, 0, &parent) &&
           own.layout == parent.layout;
}

/* `root` is the process's root folder, or negative if that is gone. */
static void open_dump(struct op_jit_process *process, const struct op_jit_dump_mapping *announced,
                      int root)
{
    struct op_mmap mapping = announced->mapping;
    mapping.major = mapping.minor = 0;
    struct op_file_search search = op_file_search(process->context->root, process->pid, &mapping);
    search.owner = &process->owner;
    search.process_root = OP_MAX(root, -1);
    /* On an overlay, older kernels report the inode of the layer beneath, so in the process's own
     * root the path has to do, unless the file was deleted. */
    search.any_inode = root >= 0 && !mapping.path[op_mapped_path_length(mapping.path)];
    int found = op_file_search_find(&search);
    if (search.route == OP_ROUTE_OUR_ROOT && search.status.st_ino != mapping.inode)
        op_close(&found);
    if (found < 0) {
        refuse(process, "jitdump",
               "it is gone, is not a regular file, or is out of its user's reach");
        return;
    }

    struct op_jit_file *dump = NULL;
    for (size_t i = 0; i < process->dumps.count; i++) {
        if (op_same_file(&process->dumps.items[i].status, &search.status))
            dump = &process->dumps.items[i];
    }
    if (dump && dump->birth != announced->lifetime.birth)
        close_file(process, dump); /* after an exec, the next program has taken the file over */
    else if (!dump && process->dumps.count >= OP_JIT_DUMP_LIMIT)
        refuse(process, "jitdump", "8 others of this process are being followed already");
    else if (!dump)
        dump = OP_ARRAY_PUSH(&process->dumps);
    if (dump && !dump->tail) {
        *dump = open_file(process, found, &search.status, &op_jitdump_format,
                          announced->lifetime.birth);
        dump->inherited = announced->lifetime.found && is_inherited(process, mapping.path);
        if (dump->tail && process->lifetime.delete_files)
            delete_dump(process, dump, root >= 0 ? root : process->context->root, mapping.path);
    }
    op_close(&found);
}

static void open_if_dump(void *context, const struct op_mmap *mapping)
{
    struct op_jit_process *process = context;
    if (!op_jit_is_dump_path(mapping->path))
        return;
    struct op_jit_dump_mapping announced = {*mapping, process->lifetime};
    announced.lifetime.found = true; /* we did not see it being mapped, so it may be inherited */
    int root = open_root(process);
    open_dump(process, &announced, root);
    op_close(&root);
}

static void close_tmp(struct op_jit_process *process)
{
    if (process->tmp >= 0 && process->tmp != process->context->tmp) {
        op_jit_watch_end(process->tmp_watch);
        op_close(&process->tmp);
        op_jit_return_descriptor(process->context, process->tmp_charged_uid);
    }
    process->tmp_watch = NULL;
    process->tmp = -1;
}

/* Switches to the /tmp below `root`, unless that is the one which is held already. */
static void open_tmp(struct op_jit_process *process, int root)
{
    struct op_jit_context *context = process->context;
    struct stat status;
    int tmp = op_user_find(&process->owner, root, "tmp", O_DIRECTORY);
    if (tmp >= 0 && !fstat(tmp, &status) &&
        (process->tmp < 0 || !op_same_file(&status, &process->tmp_status))) {
        close_tmp(process);
        process->tmp_status = status;
        if (context->tmp >= 0 && op_same_file(&status, &context->tmp_status)) {
            process->tmp = context->tmp;
        } else if (take_descriptor(process, "/tmp")) {
            process->tmp_charged_uid = process->owner.uid;
            process->tmp_watch = op_jit_watch_folder(context->watcher, tmp);
            process->tmp = tmp;
            return;
        }
    }
    op_close(&tmp);
}

static void search_for_files(struct op_jit_process *process, const struct op_jit_request *request)
{
    struct op_jit_context *context = process->context;
    struct op_proc_owner owner;
    int root = -1;
    if (!process->lifetime.death && !op_proc_owner(context->root, process->pid, &owner)) {
        process->owner = owner;
        process->knows_owner = true;
        process->stream.uid = owner.uid;
        root = open_root(process);
    }
    if (root >= 0) {
        open_tmp(process, root);
    } else if (process->tmp < 0 && process->owner.inner_pid == process->pid) {
        /* It ended before /proc was read. A map written in its lifetime can hardly be another's. */
        process->tmp = context->tmp;
        process->tmp_status = context->tmp_status;
    }
    for (size_t i = 0; i < request->new_dumps.count; i++)
        open_dump(process, &request->new_dumps.items[i], root);
    if (request->missed_events && root >= 0)
        op_proc_maps(context->root, process->pid, open_if_dump, process);
    for (size_t kind = 0; process->tmp >= 0 && kind < OP_COUNT_OF(map_kinds); kind++)
        search_for_map(process, kind);
    op_close(&root);
}

/* Returns whether the file has more. */
static bool read_file(struct op_jit_process *process, struct op_jit_file *file,
                      struct op_jit_result *result)
{
    if (file->tail && process->lifetime.death) {
        file->status.st_mtim = op_jit_tail_last_write(file->tail);
        if (is_taken_over(process, file))
            close_file(process, file);
    }
    if (!file->tail)
        return false;
    result->has_files = true;
    if (!op_jit_has_time(process->context, process->owner.uid)) {
        if (!process->was_postponed)
            op_jit_log(process->context, process->pid,
                       "its user writes too much for us to keep up, so its names will come late");
        process->was_postponed = result->postponed = true;
        return true;
    }
    bool more = op_jit_stream_read(&process->stream, file);
    result->more |= more;
    result->needs_polling |= !op_jit_tail_is_watched(file->tail);
    return more;
}

struct op_jit_result op_jit_process_visit(struct op_jit_process *process,
                                          const struct op_jit_request *request)
{
    uint64_t began = op_now();
    /* A map that was refused for an earlier program with this pid gets another try. */
    for (size_t kind = 0; kind < OP_COUNT_OF(map_kinds); kind++) {
        if (request->lifetime.birth != process->lifetime.birth && !process->maps[kind].tail)
            process->maps[kind].status = (struct stat){0};
    }
    process->lifetime = request->lifetime;
    process->first_code_time = request->first_code_time;
    process->stream.death = request->lifetime.death;
    if (request->search || request->lifetime.death)
        search_for_files(process, request);
    process->visited = true;
    process->stream.has_map_and_dump = process->dumps.count && process->maps[0].tail;

    struct op_jit_result result = {
        .has_ended = request->missed_events && !pid_is_in_use(process),
        .tmp_watch_id = op_jit_watch_id(process->tmp_watch),
        .inner_pid = process->owner.inner_pid,
    };
    for (size_t i = process->dumps.count; i--;) {
        struct op_jit_file *dump = &process->dumps.items[i];
        bool more = read_file(process, dump, &result);
        /* The jitdump of a program before an exec is done with once it has been read. */
        if (!dump->tail || (!more && dump->birth != process->lifetime.birth)) {
            close_file(process, dump);
            *dump = process->dumps.items[--process->dumps.count];
        }
    }
    for (size_t kind = 0; kind < OP_COUNT_OF(map_kinds); kind++)
        read_file(process, &process->maps[kind], &result);
    result.has_map = process->maps[0].tail != NULL;
    op_jit_spend_time(process->context, process->owner.uid, began);
    return result;
}

struct op_jit_process *op_jit_process_create(struct op_jit_context *context, uint32_t pid)
{
    struct op_jit_process *process = malloc(sizeof *process);
    if (process)
        *process = (struct op_jit_process){
            .context = context,
            .pid = pid,
            .owner = {.uid = geteuid(), .gid = getegid(), .inner_pid = pid},
            .tmp = -1,
            .stream = {.context = context, .pid = pid},
        };
    return process;
}

void op_jit_process_destroy(struct op_jit_process *process)
{
    if (!process)
        return;
    for (size_t kind = 0; kind < OP_COUNT_OF(map_kinds); kind++) {
        struct op_jit_file *map = &process->maps[kind];
        char name[32];
        name_map(process, kind, name);
        if (map->tail && process->lifetime.delete_files)
            op_user_remove(&process->owner, process->tmp, name, &map->status);
        close_file(process, map);
    }
    for (size_t i = 0; i < process->dumps.count; i++)
        close_file(process, &process->dumps.items[i]);
    OP_ARRAY_FREE(&process->dumps);
    close_tmp(process);
    op_table_free(&process->stream.unpaired);
    free(process);
}
