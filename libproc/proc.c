#include "libproc/proc.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/uio.h>
#include <unistd.h>

#include "libproc/lines.h"
#include "libutil/io.h"
#include "libutil/table.h"
#include "libutil/text.h"

/* Columns of /proc/PID/stat, numbered as in proc(5). */
enum {
    STAT_PARENT = 4,
    STAT_FLAGS = 9,
    STAT_START_TIME = 22,
    STAT_START_CODE = 26,
    STAT_END_CODE = 27,
    STAT_START_STACK = 28,
};

#define KERNEL_THREAD_FLAG 0x00200000

struct proc_path {
    char text[96];
};

static struct proc_path proc_path(uint32_t pid, uint32_t tid, const char *file)
{
    struct proc_path path;
    char process[16] = "self";
    if (pid != OP_PROC_SELF)
        snprintf(process, sizeof process, "%u", pid);
    if (tid)
        snprintf(path.text, sizeof path.text, "proc/%s/task/%u/%s", process, tid, file);
    else
        snprintf(path.text, sizeof path.text, "proc/%s/%s", process, file);
    return path;
}

int op_proc_open(int root, uint32_t pid, const char *file, int flags)
{
    int fd = openat(root, proc_path(pid, 0, file).text, flags | O_CLOEXEC);
    return fd < 0 ? -errno : fd;
}

int op_proc_read_memory(uint32_t tid, uint64_t address, void *bytes, size_t size)
{
    struct iovec ours = {bytes, size}, theirs = {(void *)(uintptr_t)address, size};
    ssize_t copied = process_vm_readv((pid_t)tid, &ours, 1, &theirs, 1, 0);
    if (copied < 0)
        return -errno;
    return (size_t)copied == size ? 0 : -EFAULT;
}

static int compare_ids(const void *a, const void *b)
{
    return OP_COMPARE(*(const uint32_t *)a, *(const uint32_t *)b);
}

static int list_ids(int root, const char *path, struct op_id_list *ids)
{
    ids->count = 0;
    DIR *folder = op_open_listing(root, path);
    if (!folder)
        return -errno;
    int status = 0;
    for (const struct dirent *entry; !status && (entry = readdir(folder));) {
        uint64_t id;
        if (op_parse_decimal(entry->d_name, strlen(entry->d_name), &id) && id <= UINT32_MAX)
            status = op_id_list_add(ids, (uint32_t)id);
    }
    closedir(folder);
    OP_ARRAY_SORT(ids, compare_ids);
    return status;
}

int op_proc_pids(int root, struct op_id_list *pids)
{
    return list_ids(root, "proc", pids);
}

int op_proc_tids(int root, uint32_t pid, struct op_id_list *tids)
{
    return list_ids(root, proc_path(pid, 0, "task").text, tids);
}

int op_proc_descriptors(int root, uint32_t pid, struct op_id_list *descriptors)
{
    return list_ids(root, proc_path(pid, 0, "fd").text, descriptors);
}

static int parse_stat(char *text, struct op_proc_stat *stat)
{
    /* The command may hold anything, brackets and newlines included. */
    char *opening = strchr(text, '('), *closing = strrchr(text, ')');
    if (!opening || !closing || closing < opening)
        return -EBADMSG;
    *stat = (struct op_proc_stat){0};
    memcpy(stat->command, opening + 1,
           OP_MIN((size_t)(closing - opening - 1), sizeof stat->command - 1));

    char *rest = closing + 1;
    rest[strcspn(rest, "\r\n")] = '\0';
    stat->state = *op_take_word(&rest);
    uint64_t columns[STAT_START_STACK + 1] = {0};
    for (size_t i = STAT_PARENT; i < OP_COUNT_OF(columns); i++)
        if (!op_take_decimal(&rest, &columns[i]) && i == STAT_START_TIME)
            return -EBADMSG;
    stat->parent_pid = (uint32_t)columns[STAT_PARENT];
    stat->kernel_thread = columns[STAT_FLAGS] & KERNEL_THREAD_FLAG;
    stat->start_ticks = columns[STAT_START_TIME];
    stat->layout = op_hash_pair(op_hash_pair(columns[STAT_START_CODE], columns[STAT_END_CODE], 0),
                                columns[STAT_START_STACK], 0);
    return 0;
}

int op_proc_stat(int root, uint32_t pid, uint32_t tid, struct op_proc_stat *stat)
{
    int fd = openat(root, proc_path(pid, tid, "stat").text, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    char text[2048];
    ssize_t size = op_pread_all(fd, text, sizeof text - 1, 0);
    op_close(&fd);
    if (size < 0)
        return (int)size;
    text[size] = '\0';
    return parse_stat(text, stat);
}

struct maps_reading {
    op_mapping_visitor *visit;
    void *context;
    bool with_data;
    bool any_line;
    uint32_t thread; /* the thread whose maps file was not empty */
};

static int visit_mapping(void *context, char *line)
{
    struct maps_reading *reading = context;
    struct op_mmap mapping;
    reading->any_line = true;
    if (op_parse_maps_line(line, &mapping) && (reading->with_data || !mapping.is_data))
        reading->visit(reading->context, &mapping);
    return 0;
}

/* Once the first thread has ended, only the other threads' folders show the address space. */
static int ask_other_threads(int root, uint32_t pid,
                             bool (*ask)(int root, uint32_t pid, uint32_t tid, void *context),
                             void *context)
{
    struct op_id_list tids = {0};
    int status = op_proc_tids(root, pid, &tids) == -ENOMEM ? -ENOMEM : -ENOENT;
    for (size_t i = 0; status == -ENOENT && i < tids.count; i++)
        if (tids.items[i] != pid && ask(root, pid, tids.items[i], context))
            status = 0;
    OP_ARRAY_FREE(&tids);
    return status;
}

static bool ask_for_maps(int root, uint32_t pid, uint32_t tid, void *context)
{
    struct maps_reading *reading = context;
    op_visit_lines(root, proc_path(pid, tid, "maps").text, visit_mapping, reading);
    if (reading->any_line)
        reading->thread = tid;
    return reading->any_line;
}

static int read_maps(int root, uint32_t pid, struct maps_reading *reading)
{
    int status = op_visit_lines(root, proc_path(pid, 0, "maps").text, visit_mapping, reading);
    if (reading->any_line)
        return status;
    int others = ask_other_threads(root, pid, ask_for_maps, reading);
    return others == -ENOENT ? status : others;
}

int op_proc_maps(int root, uint32_t pid, op_mapping_visitor *visit, void *context)
{
    return read_maps(root, pid, &(struct maps_reading){.visit = visit, .context = context});
}

int op_proc_all_maps(int root, uint32_t *pid, op_mapping_visitor *visit, void *context)
{
    struct maps_reading reading = {visit, context, .with_data = true, .thread = *pid};
    int status = read_maps(root, *pid, &reading);
    *pid = reading.thread;
    return status;
}

static int read_exe(int root, uint32_t pid, uint32_t tid, struct op_buffer *path)
{
    char target[PATH_MAX + sizeof " (deleted)"];
    op_buffer_clear(path);
    ssize_t length = readlinkat(root, proc_path(pid, tid, "exe").text, target, sizeof target);
    if (length < 0)
        return -errno;
    op_buffer_put(path, target, (size_t)length);
    return path->failed ? -ENOMEM : 0;
}

static bool ask_for_exe(int root, uint32_t pid, uint32_t tid, void *context)
{
    return read_exe(root, pid, tid, context) == 0;
}

int op_proc_exe(int root, uint32_t pid, struct op_buffer *path)
{
    int status = read_exe(root, pid, 0, path);
    return status == -ENOENT ? ask_other_threads(root, pid, ask_for_exe, path) : status;
}

/* Samples carry the unified cgroup, so a version 1 path is used only where there is no other. */
static int visit_cgroup(void *context, char *line)
{
    struct op_buffer *best = context;
    const char *controllers = strchr(line, ':');
    const char *path = controllers ? strchr(controllers + 1, ':') : NULL;
    if (!path)
        return 0;
    size_t length = strlen(++path);
    bool unified = !strncmp(line, "0::", 3);
    if (unified || length > best->size) {
        op_buffer_clear(best);
        op_buffer_put(best, path, length);
    }
    return best->failed ? -ENOMEM : unified;
}

int op_proc_cgroup(int root, uint32_t pid, struct op_buffer *path)
{
    op_buffer_clear(path);
    int status = op_visit_lines(root, proc_path(pid, 0, "cgroup").text, visit_cgroup, path);
    return OP_MIN(status, 0);
}

struct owner_reading {
    struct op_proc_owner owner;
    bool has_uid, has_gid;
};

static bool take_last_number(char *rest, uint32_t *last)
{
    bool any = false;
    for (uint64_t number; op_take_decimal(&rest, &number); any = true)
        *last = (uint32_t)number;
    return any;
}

static int visit_status(void *context, char *line)
{
    struct owner_reading *reading = context;
    const char *key = op_take_word(&line);
    if (!strcmp(key, "Uid:"))
        reading->has_uid = take_last_number(line, &reading->owner.uid);
    else if (!strcmp(key, "Gid:"))
        reading->has_gid = take_last_number(line, &reading->owner.gid);
    else if (!strcmp(key, "NSpid:"))
        return take_last_number(line, &reading->owner.inner_pid);
    return 0;
}

int op_proc_owner(int root, uint32_t pid, struct op_proc_owner *owner)
{
    struct owner_reading reading = {.owner.inner_pid = pid};
    int status = op_visit_lines(root, proc_path(pid, 0, "status").text, visit_status, &reading);
    if (status < 0)
        return status;
    if (!reading.has_uid || !reading.has_gid)
        return -EBADMSG;
    if (!reading.owner.inner_pid) /* The process was reaped while the kernel wrote the file. */
        return -ESRCH;
    *owner = reading.owner;
    return 0;
}

int op_proc_add_descendants(int root, struct op_id_list *pids)
{
    struct op_id_list all = {0}, parents = {0};
    int status = op_proc_pids(root, &all);
    for (size_t i = 0; !status && i < all.count; i++) {
        struct op_proc_stat stat = {0};
        bool wanted =
            all.items[i] != (uint32_t)getpid() && !op_proc_stat(root, all.items[i], 0, &stat);
        status = op_id_list_add(&parents, wanted ? stat.parent_pid : 0);
    }
    /* The list grows while it is walked, one generation after another. */
    for (size_t next = 0; !status && next < pids->count; next++)
        for (size_t i = 0; !status && i < all.count; i++)
            if (parents.items[i] == pids->items[next] && !op_id_list_has(pids, all.items[i]))
                status = op_id_list_add(pids, all.items[i]);
    OP_ARRAY_FREE(&all);
    OP_ARRAY_FREE(&parents);
    return status;
}
