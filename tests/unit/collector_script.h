/*
 * Runs a real collector on made-up records. A script is a list of steps: records, range operations
 * and requests, which reach the collector in exactly that order.
 */
#ifndef TESTS_UNIT_COLLECTOR_SCRIPT_H
#define TESTS_UNIT_COLLECTOR_SCRIPT_H

#include "tests/unit/scratch_profile.h"

#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "daemon/collector.h"
#include "libimage/elf/elf.h"
#include "libutil/clock.h"

#define WALL (1700000000 * OP_SECOND)

struct step {
    enum {
        STEP_RECORD,
        STEP_RANGE,
        STEP_REOPEN,
        STEP_CALL
    } kind;
    struct op_record record;
    struct op_range_op op;
    void (*call)(void *context);
};

struct script {
    struct op_record_source source;
    struct scratch_profile scratch;
    OP_ARRAY(struct step) steps;
    size_t next;
    int root;      /* for /proc; -1 unless a test sets it */
    uint64_t time; /* each step takes a millisecond */
    struct op_collector *collector;
    struct op_collector_counters counters;
    unsigned misses;
    /* A test may set these. */
    struct op_collector_options options; /* the scope, and the run's events */
    struct op_observer observer;
    void *context; /* for calls */
};

/* Pauses after each message, which the collector then reads before it drains again. */
static inline int script_drain(struct op_record_source *source, uint64_t horizon,
                               op_record_handler *handle, void *context)
{
    (void)horizon;
    struct script *script = (struct script *)source;
    while (script->next < script->steps.count) {
        const struct step *step = &script->steps.items[script->next++];
        if (step->kind == STEP_RECORD) {
            handle(context, &step->record);
        } else if (step->kind == STEP_CALL) {
            step->call(script->context);
            return 0;
        } else if (step->kind == STEP_REOPEN) {
            return op_inbox_request(op_collector_inbox(script->collector), OP_REQUEST_REOPEN, NULL,
                                    NULL);
        } else {
            struct op_range_batch *batch = op_range_batch_create();
            if (batch && !op_range_batch_add(batch, &step->op))
                return op_inbox_submit(op_collector_inbox(script->collector), batch);
            op_range_batch_destroy(batch);
            return -ENOMEM;
        }
    }
    return 1;
}

static inline int script_folder(void *context)
{
    return dup(((struct script *)context)->scratch.folder);
}

static inline void script_miss(void *context, uint32_t pid, uint64_t address, uint64_t time)
{
    (void)pid, (void)address, (void)time;
    ((struct script *)context)->misses++;
}

static inline struct script *script_create(void)
{
    struct script *script = calloc(1, sizeof *script);
    assert_non_null(script);
    script->source =
        (struct op_record_source){.drain = script_drain, .samples_fd = -1, .changes_fd = -1};
    script->scratch = scratch_create();
    script->root = -1;
    script->time = 10 * OP_SECOND;
    return script;
}

static inline void script_destroy(struct script *script)
{
    scratch_remove(&script->scratch);
    OP_ARRAY_FREE(&script->steps);
    free(script);
}

static inline int script_play(struct script *script)
{
    static const struct op_event_info event = {"cpu-clock",    "",   "nanoseconds",
                                               OP_MILLISECOND, 1000, 0};
    struct op_collector_options options = {
        .source = &script->source,
        .run = {"host", "boot", "6.1", "x86_64", "model", 1000, false, false, &event, 1, NULL, 0},
        .open_folder = script_folder,
        .folder_context = script,
        .root = script->root,
        .pids = script->options.pids,
        .pid_count = script->options.pid_count,
        .cgroup = script->options.cgroup,
        .wall_offset = WALL};
    if (script->options.run.events) {
        options.run.events = script->options.run.events;
        options.run.event_count = script->options.run.event_count;
    }
    script->next = 0;
    script->collector = NULL;
    int status = op_collector_create(&options, &script->collector, NULL);
    if (status)
        return status;
    op_observers_add(op_collector_observers(script->collector),
                     &(struct op_observer){.context = script, .miss = script_miss});
    op_observers_add(op_collector_observers(script->collector), &script->observer);
    if (!(status = op_collector_start(script->collector, false, NULL)))
        status = op_collector_run(script->collector, NULL, NULL, NULL);
    op_collector_counters(script->collector, &script->counters);
    op_collector_destroy(script->collector);
    return status;
}

static inline struct step *add_step(struct script *script)
{
    struct step *step = OP_ARRAY_PUSH(&script->steps);
    assert_non_null(step);
    script->time += OP_MILLISECOND;
    return step;
}

static inline struct op_record *add_record(struct script *script, enum op_record_type type,
                                           uint32_t pid)
{
    struct op_record *record = &add_step(script)->record;
    *record = (struct op_record){.type = type, .pid = pid, .tid = pid, .time = script->time};
    return record;
}

static inline void say_exec(struct script *script, uint32_t pid, const char *command)
{
    struct op_record *record = add_record(script, OP_RECORD_COMM, pid);
    record->comm.name = command;
    record->comm.exec = true;
}

static inline void say_fork(struct script *script, uint32_t parent, uint32_t pid, uint32_t tid)
{
    struct op_record *record = add_record(script, OP_RECORD_FORK, pid);
    record->tid = tid;
    record->fork.parent_pid = record->fork.parent_tid = parent;
}

static inline void say_exit(struct script *script, uint32_t pid, uint32_t tid)
{
    add_record(script, OP_RECORD_EXIT, pid)->tid = tid;
}

/* A path that exists is mapped as the file that it is. */
static inline void say_mmap(struct script *script, uint32_t pid, uint64_t start, uint64_t end,
                            const char *path)
{
    struct stat file = {0};
    if (path[0] == '/' && path[1] != '/')
        stat(path, &file);
    add_record(script, OP_RECORD_MMAP, pid)->mmap = (struct op_mmap){.start = start,
                                                                     .end = end,
                                                                     .path = path,
                                                                     .major = major(file.st_dev),
                                                                     .minor = minor(file.st_dev),
                                                                     .inode = file.st_ino};
}

static inline void say_samples(struct script *script, uint32_t pid, uint64_t address, int count)
{
    while (count--)
        add_record(script, OP_RECORD_SAMPLE, pid)->sample =
            (struct op_sample){.ip = address, .in_kernel = address >> 63};
}

/* A pid of 0 is none, and a NULL name a removal. */
static inline struct op_range_op *say_range(struct script *script, uint32_t pid, const char *name,
                                            uint64_t start, uint64_t end)
{
    struct step *step = add_step(script);
    step->kind = STEP_RANGE;
    step->op = (struct op_range_op){.verb = name ? OP_RANGE_ADD : OP_RANGE_REMOVE,
                                    .scope = pid ? OP_SCOPE_PROCESS : OP_SCOPE_GLOBAL,
                                    .pid = pid,
                                    .time = script->time,
                                    .start = start,
                                    .end = end,
                                    .label.name = name};
    return &step->op;
}

static inline void say_reopen(struct script *script)
{
    add_step(script)->kind = STEP_REOPEN;
}

/* The drain ends after the call. */
static inline void say_call(struct script *script, void (*call)(void *context))
{
    *add_step(script) = (struct step){.kind = STEP_CALL, .call = call};
}

#endif
