#include "daemon/model/model.h"

#include "daemon/model/scope.h"
#include "libutil/clock.h"

#define PAGE 4096

/* The kernel gives 0 for the idle task and for a process outside our pid namespace, and -1 for a
 * thread that is already unlinked. */
static bool is_real_pid(uint32_t pid)
{
    return pid && pid != UINT32_MAX;
}

/* Returns the process of a record which proves that it runs, whether we knew of it or not. */
static struct op_process *running_process(struct op_model *model, const struct op_record *record)
{
    struct op_process *process = op_processes_running(&model->processes, record->pid);
    if (process || model->scan.cgroup) /* with --cgroup, an unknown process is an outsider */
        return process;
    process = op_scan_process(&model->scan, record->pid);
    if (!process || process->end)
        process = op_process_begin(&model->processes, record->pid, record->time, NULL);
    return process;
}

static void handle_fork(struct op_model *model, const struct op_record *record)
{
    struct op_processes *processes = &model->processes;
    uint32_t parent_pid = record->fork.parent_pid;
    bool is_thread = record->pid == parent_pid;
    const struct op_process *parent = op_processes_running(processes, parent_pid);
    if (!parent && model->scan.cgroup)
        return;
    struct op_process *process =
        is_thread ? running_process(model, record)
                  : op_process_begin(processes, record->pid, record->time, parent);
    if (!process)
        return;
    const struct op_task *creator =
        op_processes_task(processes, parent_pid, record->fork.parent_tid);
    op_process_add_task(processes, process, record->tid, creator ? creator->command : "");
    if (!is_thread && process->scope == OP_UNDECIDED)
        op_scan_scope(&model->scan, process);
    else if (!is_thread && process->scope == OP_INSIDE)
        op_notify_process(
            processes->observers,
            (struct op_process_news){OP_PROCESS_FORK, record->pid, parent_pid, record->time});
}

static struct op_process *handle_exec(struct op_model *model, const struct op_record *record)
{
    struct op_processes *processes = &model->processes;
    struct op_process *before = op_processes_running(processes, record->pid);
    struct op_process *process = op_process_begin(processes, record->pid, record->time, NULL);
    /* While a fork that came only to exec shares its parent's ranges, the parent pays with a copy
     * for each part of them that it changes. */
    if (before && before->fork_depth && before->space.ranges.latest < before->key.birth)
        op_range_map_free(&before->space.ranges.map);
    if (process && before) {
        process->started = before->started;
        process->user = before->user;
        process->cgroup = op_shared_retain(before->cgroup);
    }
    if (!model->scan.cgroup) {
        op_notify_process(processes->observers,
                          (struct op_process_news){OP_PROCESS_EXEC, record->pid, 0, record->time});
    } else if (process) {
        if (before)
            op_process_notify_exit(processes, before, record->time);
        op_scope_doubt(processes, process);
        op_scan_scope(&model->scan, process);
    }
    return process;
}

static void handle_comm(struct op_model *model, const struct op_record *record)
{
    struct op_process *process =
        record->comm.exec ? handle_exec(model, record) : running_process(model, record);
    if (process)
        op_process_add_task(&model->processes, process, record->tid, record->comm.name);
}

/* The kernel reports no munmap, but generated code has ended if a file is mapped over it. */
static void handle_mmap(struct op_model *model, const struct op_record *record)
{
    struct op_process *process = running_process(model, record);
    if (process && process->scope != OP_INSIDE) {
        op_scope_defer_mapping(process, record->time, &record->mmap);
        return;
    }
    struct op_range_change removal = {.verb = OP_RANGE_REMOVE,
                                      .scope = OP_SCOPE_PROCESS,
                                      .time = record->time,
                                      .start = record->mmap.start,
                                      .end = record->mmap.end};
    struct op_range_entry covered;
    if (process && op_process_map(&model->processes, process, record->time, &record->mmap) &&
        op_range_map_last_in(&process->space.ranges.map, removal.start, removal.end, &covered))
        op_ranges_remove(&model->ranges, process, &removal, process->user, model->processes.now);
}

static void handle_exit(struct op_model *model, const struct op_record *record)
{
    struct op_task *task = op_processes_task(&model->processes, record->pid, record->tid);
    if (task)
        op_task_end(&model->processes, task, record->time);
    op_processes_sweep(&model->processes);
}

static void handle_ksymbol(struct op_model *model, const struct op_record *record)
{
    struct op_range_op op = {
        .verb = record->ksymbol.unload ? OP_RANGE_REMOVE : OP_RANGE_ADD,
        .scope = OP_SCOPE_KERNEL,
        .time = record->time,
        .start = record->ksymbol.start,
        .end = record->ksymbol.end,
        .label = {.name = record->ksymbol.name,
                  .image = record->ksymbol.bpf ? "[bpf]" : "[kernel-generated]",
                  .flags = OP_RANGE_EXACT}};
    /* kallsyms gives no sizes, so a range that was found there may be longer than its code. */
    struct op_range_entry known;
    if (record->ksymbol.unload && op_range_map_find(&model->ranges.kernel.map, op.start, &known) &&
        known.start == op.start)
        op.end = OP_MAX(op.end, known.end);
    struct op_range_batch *batch = op_range_batch_create();
    if (batch && !op_range_batch_add(batch, &op))
        op_model_apply(model, batch);
    op_range_batch_destroy(batch);
}

void op_model_handle(struct op_model *model, const struct op_record *record)
{
    if (record->type == OP_RECORD_KSYMBOL) {
        handle_ksymbol(model, record);
        return;
    }
    if (!is_real_pid(record->pid))
        return;
    op_scan_note_record(&model->scan, record->pid);
    if (record->type == OP_RECORD_FORK)
        handle_fork(model, record);
    else if (record->type == OP_RECORD_COMM)
        handle_comm(model, record);
    else if (record->type == OP_RECORD_MMAP)
        handle_mmap(model, record);
    else if (record->type == OP_RECORD_EXIT)
        handle_exit(model, record);
}

/* A perf map stays open while its process changes hands, by a setuid program or a reused pid. */
static bool may_name(const struct op_model *model, uint32_t author, struct op_process *process)
{
    if (author == OP_TRUSTED_USER || (process->user_is_checked && process->user == author))
        return true;
    op_process_check_user(&model->processes, process);
    return process->user == author || !process->user_is_checked;
}

void op_model_apply(struct op_model *model, const struct op_range_batch *batch)
{
    uint32_t missing_pid = 0; /* the last pid that was looked for in /proc in vain */
    for (size_t i = 0; i < batch->changes.count; i++) {
        const struct op_range_change *change = &batch->changes.items[i];
        struct op_process *process = NULL;
        if (change->scope == OP_SCOPE_PROCESS) {
            process = op_processes_at(&model->processes, change->pid, change->time);
            if (!process || process->scope != OP_INSIDE)
                process = change->pid == missing_pid
                              ? NULL
                              : op_scan_process_in_scope(&model->scan, change->pid);
            if (!process) {
                missing_pid = change->pid;
                bool has_scope = model->scan.cgroup || model->scan.pid_count;
                op_ranges_refuse(&model->ranges, change,
                                 has_scope
                                     ? "there is no such process among those that are profiled"
                                     : "there is no such process");
                continue;
            }
            if (!may_name(model, batch->author, process)) {
                op_ranges_refuse(&model->ranges, change, "the process is now another user's");
                continue;
            }
        }
        op_ranges_apply(&model->ranges, process, batch, change, model->processes.now);
    }
}

static struct op_process *make_up_process(struct op_model *model, const struct op_record *sample)
{
    struct op_processes *processes = &model->processes;
    bool is_kernel = !is_real_pid(sample->pid);
    struct op_process *process = is_kernel ? NULL : op_scan_process(&model->scan, sample->pid);
    if (process || !(process = op_process_begin(processes, sample->pid, sample->time, NULL)))
        return process;
    if (is_kernel)
        op_process_set_app(processes, process, model->images.kernel_text->image->path);
    else if (processes->root >= 0) /* it is gone from /proc, so no exit record will come */
        op_process_end(processes, process, sample->time);
    return process;
}

static struct op_task *make_up_task(struct op_model *model, const struct op_record *sample)
{
    struct op_processes *processes = &model->processes;
    struct op_process *process = op_processes_get(processes, sample->pid);
    if (process && !process->retired && (process->scope != OP_INSIDE || process->lacks_mappings)) {
        bool must_read = process->lacks_mappings && !process->end;
        process->lacks_mappings = false;
        op_scope_enter(processes, process); /* the kernel samples only what is inside */
        if (must_read && op_scan_process(&model->scan, sample->pid))
            process = op_processes_get(processes, sample->pid);
    }
    if ((!process || process->retired) && !(process = make_up_process(model, sample)))
        return NULL;
    struct op_task *task = op_processes_task(processes, sample->pid, sample->tid);
    if (task && task->process == process)
        return task;
    const struct op_task *leader = op_processes_task(processes, sample->pid, sample->pid);
    const char *command = sample->pid ? "[unknown]" : "swapper";
    if (leader && leader->process == process)
        command = leader->command;
    task = op_process_add_task(processes, process, sample->tid, command);
    if (task && sample->tid == UINT32_MAX) { /* an unlinked thread has no exit record to come */
        task->end = sample->time;
        process->live_tasks--;
    }
    return task;
}

struct op_task *op_model_task(struct op_model *model, const struct op_record *sample)
{
    struct op_task *task = op_processes_task(&model->processes, sample->pid, sample->tid);
    if (task && !task->process->end && task->process->scope == OP_INSIDE &&
        !task->process->lacks_mappings) {
        if (task->process->may_have_moved_text)
            op_scan_moved_text(&model->scan, task->process);
        return task;
    }
    return make_up_task(model, sample);
}

struct op_shared_text *op_model_cgroup(struct op_model *model, struct op_task *task, uint64_t id)
{
    if (id != task->cgroup_id) {
        struct op_record_source *source = model->source;
        const char *path = id && source->cgroup_path ? source->cgroup_path(source, id) : NULL;
        task->cgroup_id = id;
        op_shared_release(task->cgroup);
        task->cgroup = NULL;
        if (path)
            op_shared_text_set(&task->cgroup, path, strlen(path));
    }
    if (task->cgroup)
        return task->cgroup;
    if (model->processes.now >= task->process->next_cgroup_read)
        op_scan_cgroup(&model->scan, task->process);
    return task->process->cgroup;
}

struct op_mapping *op_model_kernel_mapping(const struct op_model *model, uint64_t address)
{
    struct op_mapping *text = model->images.kernel_text;
    struct op_range_entry entry;
    /* With no bounds for the core text, only an announced range is known to lie outside it. */
    bool is_core = model->images.options.kernel
                       ? address >= text->start && address < text->end
                       : !op_range_map_find(&model->ranges.global.map, address, &entry);
    return is_core ? text : model->images.kernel_rest;
}

struct op_mapping *op_model_missing_mapping(struct op_model *model, struct op_process *process,
                                            uint64_t address)
{
    struct op_range_entry entry;
    op_scan_mappings(&model->scan, process);
    if (op_range_map_find(&process->space.mappings, address, &entry))
        return entry.value;
    uint64_t page = address / PAGE * PAGE;
    struct op_mapping **cached =
        &model->placeholders[page / PAGE % OP_COUNT_OF(model->placeholders)];
    if (!*cached || (*cached)->start != page) {
        op_shared_release(*cached);
        *cached = op_images_map(&model->images, process->key.pid, 0,
                                &(struct op_mmap){.start = page, .end = page + PAGE, .path = ""});
    }
    return *cached;
}

int op_model_start(struct op_model *model, const struct op_model_options *options)
{
    bool live = options->source->live;
    model->source = options->source;
    model->processes = (struct op_processes){.images = &model->images,
                                             .observers = options->observers,
                                             .listener = options->process_listener,
                                             .log = options->log,
                                             .root = options->root,
                                             .now = live ? op_now() : 0};
    op_processes_init(&model->processes);
    op_ranges_init(&model->ranges, options->range_listener, options->log);
    model->scan = (struct op_scan){.processes = &model->processes,
                                   .live = live,
                                   .pids = options->pids,
                                   .pid_count = options->pid_count,
                                   .cgroup = options->cgroup};
    int status = op_images_start(&model->images, &options->images);
    return status ? status : op_scan_start(&model->scan);
}

void op_model_stop(struct op_model *model)
{
    op_scan_stop(&model->scan);
    op_processes_free(&model->processes);
    op_ranges_free(&model->ranges);
    for (size_t i = 0; i < OP_COUNT_OF(model->placeholders); i++) {
        op_shared_release(model->placeholders[i]);
        model->placeholders[i] = NULL;
    }
    op_images_forget_recent(&model->images);
    op_images_stop(&model->images);
}
