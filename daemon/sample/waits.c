#include "daemon/sample/waits.h"

#include "daemon/sample/kept_sample.h"
#include "libutil/clock.h"

/* A wait that began up to this long before the current slice is counted in it. An earlier part, as
 * when a stack had to wait for its unwind table, is stored as a further slice of its own second. */
#define LATE_TOLERANCE (100 * OP_MILLISECOND)
/* Past this many such parts in one slice, the others are counted in the current slice too. */
#define LATE_LIMIT 65536
/* Such slices grow longer than a second rather than more than this, which the writer can queue. */
#define LATE_SLICE_LIMIT 12

struct open_wait {
    struct op_task *task; /* a reference */
    uint64_t start;
    struct op_kept_sample *stack; /* NULL until it has been walked */
};

struct op_late_time {
    struct op_kept_sample *stack; /* a reference */
    enum op_sample_state state;
    uint64_t start, end;
};

static void free_open(struct open_wait *open)
{
    if (!open)
        return;
    op_shared_release(open->stack);
    op_shared_release(open->task);
    free(open);
}

static struct open_wait *find_open(const struct op_waits *waits, const struct op_task *task)
{
    return op_table_get_pointer(&waits->open, (uintptr_t)task, 0);
}

static void close_wait(struct op_waits *waits, const struct op_task *task)
{
    struct open_wait *open = find_open(waits, task);
    if (open)
        op_table_remove(&waits->open, (uintptr_t)task, 0);
    free_open(open);
}

void op_waits_forget_open(struct op_waits *waits)
{
    size_t position = 0;
    for (struct open_wait *open; (open = op_table_next_pointer(&waits->open, &position));)
        free_open(open);
    op_table_free(&waits->open);
}

static void forget_late(struct op_waits *waits)
{
    for (size_t i = 0; i < waits->late.count; i++)
        op_shared_release(waits->late.items[i].stack);
    OP_ARRAY_FREE(&waits->late);
}

void op_waits_free(struct op_waits *waits)
{
    op_waits_forget_open(waits);
    forget_late(waits);
}

/* Without memory, the wait is counted when it ends. */
static bool open_wait(struct op_waits *waits, struct op_task *task, uint64_t start)
{
    struct open_wait *open = find_open(waits, task);
    if (open && open->start == start)
        return true;
    close_wait(waits, task);
    if (!(open = malloc(sizeof *open)) ||
        op_table_put(&waits->open, (uintptr_t)task, 0, (uintptr_t)open)) {
        free(open);
        return false;
    }
    *open = (struct open_wait){op_shared_retain(task), start, NULL};
    return true;
}

static bool has_ended(const struct op_task *task)
{
    return task->end || task->process->end;
}

struct op_task *op_waits_take_news(struct op_waits *waits, const struct op_record *record)
{
    struct op_model *model = waits->counting->model;
    const struct op_wait *wait = &record->wait;
    if (wait->news == OP_WAIT_SAMPLED || wait->news == OP_WAIT_ENDED) {
        struct op_task *task = op_model_task(model, record);
        if (task)
            close_wait(waits, task);
        else
            op_store_add_counter(waits->counting->store, OP_COUNTER_LOST_MEMORY, 1);
        return task;
    }
    struct op_task *task = op_processes_task(&model->processes, record->pid, record->tid);
    if (wait->news == OP_WAIT_UNKNOWN) {
        if (record->tid)
            close_wait(waits, task);
        else
            op_waits_forget_open(waits);
        return NULL;
    }
    /* A sweep runs beside the records, so the wait may have ended before we hear of it. */
    if (task && (has_ended(task) || wait->start < task->wait_ended))
        return NULL;
    task = op_model_task(model, record);
    return task && !has_ended(task) && open_wait(waits, task, wait->start) ? task : NULL;
}

/* A wait stands for as many samples as a thread on a CPU would have had in its time. */
static void set_weight(const struct op_waits *waits, struct op_walked_sample *sample,
                       uint64_t weight)
{
    uint64_t frequency = waits->counting->store->options.run->events[sample->event].frequency;
    uint64_t period = OP_SECOND / OP_MAX(frequency, UINT64_C(1));
    sample->weight = weight;
    sample->count = OP_MAX((weight + period / 2) / period, UINT64_C(1));
}

void op_waits_describe(struct op_waits *waits, const struct op_record *record,
                       struct op_walked_sample *leaf)
{
    static const enum op_sample_state states[] = {[OP_WAIT_SLEEP] = OP_STATE_SLEEP,
                                                  [OP_WAIT_DISK] = OP_STATE_DISK,
                                                  [OP_WAIT_RUNNABLE] = OP_STATE_RUNNABLE};
    const struct op_wait *wait = &record->wait;
    struct op_task *task = leaf->task;
    leaf->state = states[wait->cause % OP_COUNT_OF(states)];
    if (wait->news == OP_WAIT_GOES_ON) {
        leaf->wait.start = wait->start;
        return;
    }
    if (wait->news == OP_WAIT_SAMPLED) {
        set_weight(waits, leaf, record->sample.weight);
    } else {
        leaf->wait.start = OP_MAX(wait->start, task->wait_counted);
        leaf->wait.woken = OP_MAX(wait->end - wait->runnable, leaf->wait.start);
        leaf->wait.end = wait->end;
    }
    task->wait_ended = wait->end;
}

static void count_now(const struct op_waits *waits, struct op_walked_sample sample,
                      enum op_sample_state state, uint64_t start, uint64_t end)
{
    if (start >= end)
        return;
    sample.state = state;
    sample.time = end - 1; /* generated code is named as it was during the wait */
    set_weight(waits, &sample, end - start);
    op_count_sample(waits->counting, &sample);
}

/* `*kept` is a copy of the sample, which is made if it is NULL and is needed. */
static void count_time(struct op_waits *waits, const struct op_walked_sample *sample,
                       struct op_kept_sample **kept, struct op_late_time time)
{
    uint64_t slice_start = waits->counting->store->slice_start;
    if (time.start < time.end && time.start + LATE_TOLERANCE < slice_start &&
        waits->late.count < LATE_LIMIT && (*kept || (*kept = op_keep_sample(sample)))) {
        struct op_late_time late = {*kept, time.state, time.start, OP_MIN(time.end, slice_start)};
        if (!OP_ARRAY_APPEND(&waits->late, late)) {
            op_shared_retain(*kept);
            time.start = late.end;
        }
    }
    count_now(waits, *sample, time.state, time.start, time.end);
}

void op_waits_count(struct op_waits *waits, const struct op_walked_sample *sample)
{
    struct op_kept_sample *kept = NULL;
    if (sample->wait.end) {
        count_time(waits, sample, &kept,
                   (struct op_late_time){.state = sample->state,
                                         .start = sample->wait.start,
                                         .end = OP_MIN(sample->wait.woken, sample->wait.end)});
        count_time(waits, sample, &kept,
                   (struct op_late_time){.state = OP_STATE_RUNNABLE,
                                         .start = sample->wait.woken,
                                         .end = sample->wait.end});
        op_shared_release(kept);
        return;
    }
    struct open_wait *open = find_open(waits, sample->task);
    bool is_worse = open && open->stack && !open->stack->sample.truncated && sample->truncated;
    if (open && open->start == sample->wait.start && !is_worse && (kept = op_keep_sample(sample))) {
        op_shared_release(open->stack);
        open->stack = kept;
    }
}

void op_waits_count_open(struct op_waits *waits, uint64_t time)
{
    size_t position = 0;
    for (struct open_wait *open; (open = op_table_next_pointer(&waits->open, &position));) {
        struct op_task *task = open->task;
        uint64_t start = OP_MAX(open->start, task->wait_counted);
        if (has_ended(task)) {
            op_table_remove_current(&waits->open, &position);
            free_open(open);
        } else if (open->stack && start < time) {
            const struct op_walked_sample *sample = &open->stack->sample;
            task->wait_counted = time;
            count_time(waits, sample, &open->stack,
                       (struct op_late_time){.state = sample->state, .start = start, .end = time});
        }
    }
}

void op_waits_store_late(struct op_waits *waits, uint64_t time)
{
    struct op_store *store = waits->counting->store;
    if (!waits->late.count)
        return;
    op_store_send_slice(store, time);
    uint64_t first = UINT64_MAX, last = 0;
    for (size_t i = 0; i < waits->late.count; i++) {
        first = OP_MIN(first, waits->late.items[i].start);
        last = OP_MAX(last, waits->late.items[i].end);
    }
    /* No slice lies before its segment, so the segment's first second takes what does. */
    first = OP_MAX(first, store->segment_start);
    uint64_t stretch = (OP_MAX(last, first) - first) / (LATE_SLICE_LIMIT * OP_SECOND) * OP_SECOND;
    for (uint64_t start = first, end; start < last || start == first; start = end) {
        end = op_store_second_after(store, start + stretch);
        for (struct op_late_time *late = waits->late.items;
             late < waits->late.items + waits->late.count; late++) {
            count_now(waits, late->stack->sample, late->state, late->start, OP_MIN(late->end, end));
            late->start = OP_MAX(late->start, end);
        }
        op_count_held(waits->counting);
        op_store_send_past_slice(store, start, OP_MIN(end, time));
    }
    forget_late(waits);
}
