#include "daemon/helper/proc_reader.h"

#include <errno.h>
#include <unistd.h>

#include "libproc/moved_text.h"
#include "libutil/clock.h"
#include "libutil/queue.h"

/* The memory for one process's mappings and their paths. Those past it are left out, and their
 * code goes unnamed. It holds twice as many mappings as the kernel allows by default. */
#define MAPPING_BYTES_LIMIT (32 << 20)
/* How long the daemon's exit waits for a read that hangs. */
#define STOP_SECONDS 2

struct op_proc_reader {
    int root;
    const struct op_cgroup_path *cgroup;
    struct op_queue *asked, *answered;
    pthread_t thread;
};

void op_proc_query_free(struct op_proc_query *query)
{
    for (size_t i = 0; i < query->mappings.count; i++)
        free((char *)query->mappings.items[i].path);
    OP_ARRAY_FREE(&query->mappings);
    OP_ARRAY_FREE(&query->threads);
    OP_ARRAY_FREE(&query->pids);
    free(query->cgroup);
    free(query->program);
}

/* The time is rounded to ticks, so that every run of the daemon gives a process the same key. */
static uint64_t start_time(const struct op_proc_stat *stat)
{
    uint64_t tick = OP_SECOND / (uint64_t)sysconf(_SC_CLK_TCK);
    uint64_t awake = op_now();
    uint64_t asleep = (op_clock_read(CLOCK_BOOTTIME) - awake + tick / 2) / tick;
    return (stat->start_ticks - OP_MIN(stat->start_ticks, asleep)) * tick;
}

static int read_threads(int root, struct op_proc_query *query)
{
    int status = op_proc_stat(root, query->pid, 0, &query->stat);
    if (status)
        return status;
    query->started = start_time(&query->stat);
    struct op_proc_stat parent;
    query->has_parents_layout = !query->stat.kernel_thread &&
                                !op_proc_stat(root, query->stat.parent_pid, 0, &parent) &&
                                parent.layout == query->stat.layout;
    struct op_id_list tids = {0};
    op_proc_tids(root, query->pid, &tids);
    status = OP_ARRAY_RESERVE(&query->threads, tids.count);
    for (size_t i = 0; !status && i < tids.count; i++) {
        struct op_proc_thread thread = {tids.items[i], query->stat};
        bool exists =
            thread.tid == query->pid || !op_proc_stat(root, query->pid, thread.tid, &thread.stat);
        if (exists && thread.stat.state != 'Z' && thread.stat.state != 'X')
            query->threads.items[query->threads.count++] = thread;
    }
    OP_ARRAY_FREE(&tids);
    return status;
}

struct maps_reading {
    struct op_proc_query *query;
    size_t bytes;
    /* The last `run` mappings that were kept are adjacent, and may be a file's moved text. */
    size_t run;
    struct op_mmap before_run; /* its path is no longer valid */
};

static bool keep_mapping(struct maps_reading *reading, const struct op_mmap *mapping)
{
    reading->bytes += sizeof *mapping + strlen(mapping->path);
    char *path = reading->bytes <= MAPPING_BYTES_LIMIT ? strdup(mapping->path) : NULL;
    struct op_mmap *kept = path ? OP_ARRAY_PUSH(&reading->query->mappings) : NULL;
    if (!kept) {
        free(path);
        return false;
    }
    *kept = *mapping;
    kept->path = path;
    return true;
}

/* If the run is moved text, this replaces it by the mapping of the file that it once was. */
static void end_run(struct maps_reading *reading, const struct op_mmap *after)
{
    struct op_proc_query *query = reading->query;
    struct op_mmap *end = query->mappings.items + query->mappings.count;
    /* A library in a memfd has not moved, and is known by the private data that follows its code.
     */
    if (op_is_memfd(after) && !after->is_shared && after->inode == end[-1].inode) {
        end[-1].is_confirmed_text = true;
        return;
    }
    struct op_mmap text = *after;
    text.start = (end - reading->run)->start;
    text.end = end[-1].end;
    text.is_data = text.is_writable = false;
    text.is_confirmed_text = true;
    if (!op_place_moved_text(&reading->before_run, text.start, text.end, after, &text.offset))
        return;
    for (size_t i = 0; i < reading->run; i++)
        free((char *)query->mappings.items[--query->mappings.count].path);
    keep_mapping(reading, &text);
}

static void visit_mapping(void *context, const struct op_mmap *mapping)
{
    struct maps_reading *reading = context;
    const struct op_proc_query *query = reading->query;
    if (op_may_be_moved_text(mapping)) {
        if (reading->run &&
            query->mappings.items[query->mappings.count - 1].end != mapping->start) {
            reading->run = 0;
            reading->before_run = (struct op_mmap){0};
        }
        reading->run += keep_mapping(reading, mapping);
        return;
    }
    if (reading->run)
        end_run(reading, mapping);
    reading->run = 0;
    reading->before_run = *mapping;
    if (!mapping->is_data)
        keep_mapping(reading, mapping);
}

static void answer(const struct op_proc_reader *reader, struct op_proc_query *query)
{
    int root = reader->root;
    if (query->parts & OP_READ_SCOPE && reader->cgroup) {
        int inside = op_cgroup_has_process(reader->cgroup, root, query->pid);
        query->status = OP_MIN(inside, 0);
        query->is_outside = !inside;
        if (inside <= 0)
            return;
    }
    if (query->parts & OP_READ_PIDS)
        query->status = op_proc_pids(root, &query->pids);
    if (query->parts & OP_READ_THREADS && (query->status = read_threads(root, query)))
        return;
    struct op_buffer text = {0};
    if (query->parts & OP_READ_CGROUP && !op_proc_cgroup(root, query->pid, &text))
        query->cgroup = strdup(op_buffer_text(&text));
    if (query->parts & OP_READ_MAPS && !query->stat.kernel_thread) {
        if (!op_proc_exe(root, query->pid, &text))
            query->program = strdup(op_buffer_text(&text));
        uint32_t thread = query->pid;
        op_proc_all_maps(root, &thread, visit_mapping, &(struct maps_reading){.query = query});
    }
    op_buffer_free(&text);
}

static void *run(void *context)
{
    struct op_proc_reader *reader = context;
    for (struct op_proc_query *query; (query = op_queue_pop(reader->asked, true));) {
        answer(reader, query);
        op_queue_push(reader->answered, query, true);
    }
    return NULL;
}

static void destroy(struct op_proc_reader *reader)
{
    op_queue_destroy(reader->asked);
    op_queue_destroy(reader->answered);
    free(reader);
}

int op_proc_reader_start(int root, const struct op_cgroup_path *cgroup,
                         struct op_proc_reader **result)
{
    struct op_proc_reader *reader = malloc(sizeof *reader);
    if (!reader)
        return -ENOMEM;
    *reader = (struct op_proc_reader){.root = root,
                                      .cgroup = cgroup,
                                      .asked = op_queue_create(OP_PROC_QUERY_LIMIT),
                                      .answered = op_queue_create(OP_PROC_QUERY_LIMIT)};
    int status = reader->asked && reader->answered
                     ? op_thread_start(&reader->thread, "op-proc", run, reader)
                     : -ENOMEM;
    if (status)
        destroy(reader);
    else
        *result = reader;
    return status;
}

bool op_proc_reader_stop(struct op_proc_reader *reader)
{
    if (!reader)
        return true;
    op_queue_close(reader->asked);
    struct timespec deadline = {.tv_sec = time(NULL) + STOP_SECONDS};
    if (pthread_timedjoin_np(reader->thread, NULL, &deadline))
        return false;
    destroy(reader);
    return true;
}

void op_proc_reader_ask(struct op_proc_reader *reader, struct op_proc_query *query)
{
    op_queue_push(reader->asked, query, true);
}

struct op_proc_query *op_proc_reader_take(struct op_proc_reader *reader, uint64_t deadline)
{
    return op_queue_await(reader->answered, deadline) ? op_queue_pop(reader->answered, false)
                                                      : NULL;
}

int op_proc_reader_fd(const struct op_proc_reader *reader)
{
    return op_queue_fd(reader->answered);
}
