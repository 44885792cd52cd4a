#include "daemon/model/scope.h"

/* The memory for one process's remembered mappings. A process with more has its mappings read from
 * /proc when it enters the scope. */
#define DEFERRED_BYTES_LIMIT (32 << 10)

/* An entry of a list that runs from the newest to the oldest, so that a fork can share it. */
struct op_deferred_mapping {
    struct op_shared shared;
    struct op_deferred_mapping *earlier;
    size_t bytes; /* of the list up to here */
    uint64_t time;
    struct op_mmap mmap;
    char path[];
};

static void destroy_deferred(struct op_shared *shared)
{
    op_shared_release(((struct op_deferred_mapping *)shared)->earlier);
    free(shared);
}

void op_scope_doubt(struct op_processes *processes, struct op_process *process)
{
    process->scope = OP_UNDECIDED;
    processes->running--;
}

void op_scope_defer_mapping(struct op_process *process, uint64_t time, const struct op_mmap *mmap)
{
    struct op_deferred_mapping *earlier = process->deferred, *deferred = NULL;
    size_t size = sizeof *deferred + strlen(mmap->path) + 1;
    size_t bytes = size + (earlier ? earlier->bytes : 0);
    if (!process->lacks_mappings && bytes <= DEFERRED_BYTES_LIMIT)
        deferred = op_shared_create(size, destroy_deferred);
    process->deferred = deferred;
    if (!deferred) { /* the earlier ones go too, because this one may have replaced one of them */
        process->lacks_mappings = true;
        op_shared_release(earlier);
        return;
    }
    deferred->earlier = earlier;
    deferred->bytes = bytes;
    deferred->time = time;
    deferred->mmap = *mmap;
    deferred->mmap.path = memcpy(deferred->path, mmap->path, size - sizeof *deferred);
    deferred->mmap.build_id_size = 0; /* only recorded files have one, and they have no scope */
}

void op_scope_enter(struct op_processes *processes, struct op_process *process)
{
    if (process->scope == OP_INSIDE)
        return;
    bool is_new = process->scope == OP_UNDECIDED && !process->fork_depth;
    process->scope = OP_INSIDE;
    if (!process->end) {
        processes->running++;
        op_notify_process(processes->observers,
                          (struct op_process_news){is_new ? OP_PROCESS_EXEC : OP_PROCESS_FOUND,
                                                   process->key.pid, 0, process->key.birth});
    }
    const struct op_deferred_mapping *list[DEFERRED_BYTES_LIMIT / sizeof *process->deferred];
    size_t count = 0;
    for (const struct op_deferred_mapping *next = process->deferred; next; next = next->earlier)
        list[count++] = next;
    while (count--)
        op_process_map(processes, process, list[count]->time, &list[count]->mmap);
    op_shared_release(process->deferred);
    process->deferred = NULL;
}

void op_scope_leave(struct op_processes *processes, struct op_process *process)
{
    if (process->scope == OP_INSIDE) {
        op_process_notify_exit(processes, process, processes->now);
        processes->running--;
        op_range_map_free(&process->space.mappings);
        process->lacks_mappings = true;
    }
    process->scope = OP_OUTSIDE;
}
