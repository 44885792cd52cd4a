#include "libkernel/perf/switches.h"

#include <linux/perf_event.h>

#include "libkernel/perf/held_wait.h"
#include "libproc/lines.h"

/* Past this much in all, a further thread's sample is held without its copy of the stack. */
#define HELD_BYTES_LIMIT ((size_t)256 << 20)

struct thread {
    struct op_held_wait held; /* its wait's `start` is 0 while the thread runs */
    bool has_sample;          /* since it last resumed */
    uint64_t report_again;
    struct op_wait_meter meter;
};

struct kallsyms_reading {
    struct op_switches *switches;
    struct op_kernel_span *unended;
};

/* The kernel's own symbols are listed by address, so a function ends where the next one begins. */
static int visit_symbol(void *context, char *line)
{
    struct kallsyms_reading *reading = context;
    struct op_switches *switches = reading->switches;
    uint64_t address;
    if (!op_take_hex(&line, &address))
        return 0;
    op_take_word(&line);
    const char *name = op_take_word(&line);
    if (reading->unended && address > reading->unended->start) {
        reading->unended->end = address;
        reading->unended = NULL;
    }
    if (!strcmp(name, "__sched_text_start"))
        switches->scheduler.start = address;
    else if (!strcmp(name, "__sched_text_end"))
        switches->scheduler.end = address;
    else if (!strcmp(name, "io_schedule") || !strcmp(name, "io_schedule_timeout"))
        *(reading->unended = &switches->disk_waits[!strcmp(name, "io_schedule")]) =
            (struct op_kernel_span){address, address};
    return switches->scheduler.end != 0;
}

bool op_switches_read_kernel(struct op_switches *switches, int root)
{
    op_visit_lines(root, "proc/kallsyms", visit_symbol, &(struct kallsyms_reading){switches, NULL});
    return switches->scheduler.end;
}

static void free_thread(struct op_switches *switches, struct thread *thread)
{
    if (!thread)
        return;
    switches->bytes -= thread->held.bytes.capacity;
    op_buffer_free(&thread->held.bytes);
    free(thread);
}

void op_switches_clear(struct op_switches *switches)
{
    size_t position = 0;
    for (struct thread *thread; (thread = op_table_next_pointer(&switches->threads, &position));)
        free_thread(switches, thread);
    op_table_free(&switches->threads);
}

/* Returns NULL if memory runs out. */
static struct thread *find_thread(struct op_switches *switches, const struct op_record *record)
{
    struct thread *thread = op_table_get_pointer(&switches->threads, record->tid, 0);
    if (thread || !(thread = calloc(1, sizeof *thread)))
        return thread;
    if (op_table_put(&switches->threads, record->tid, 0, (uintptr_t)thread)) {
        free(thread);
        return NULL;
    }
    thread->held.record.pid = record->pid;
    op_wait_meter_start(&thread->meter, switches->period, record->time + record->tid);
    return thread;
}

static void hold(struct op_switches *switches, struct thread *thread, struct op_record record)
{
    struct op_buffer *bytes = &thread->held.bytes;
    if (switches->bytes > HELD_BYTES_LIMIT && record.sample.stack_size > bytes->capacity)
        record.sample.stack_size = 0;
    record.type = OP_RECORD_WAIT;
    switches->bytes -= bytes->capacity;
    thread->has_sample = !op_held_wait_set(&thread->held, &record);
    switches->bytes += bytes->capacity;
    thread->report_again = 0;
}

static bool is_in(struct op_kernel_span span, uint64_t address)
{
    return address >= span.start && address < span.end;
}

static void hold_sample(struct op_switches *switches, struct thread *thread,
                        struct op_record record)
{
    const struct op_sample *sample = &record.sample;
    uint64_t kernel[OP_WAIT_WHOLE_CHAIN_LIMIT], whole[OP_WAIT_WHOLE_CHAIN_LIMIT];
    size_t count = 0;
    record.wait = (struct op_wait){.news = OP_WAIT_GOES_ON, .cause = OP_WAIT_SLEEP};
    for (size_t i = 0; i < sample->chain_length && sample->chain[i] != PERF_CONTEXT_USER; i++) {
        uint64_t address = sample->chain[i];
        if (is_in(switches->disk_waits[0], address) || is_in(switches->disk_waits[1], address))
            record.wait.cause = OP_WAIT_DISK;
        if (address < (uint64_t)PERF_CONTEXT_MAX && !is_in(switches->scheduler, address) &&
            count < OP_COUNT_OF(kernel))
            kernel[count++] = address;
    }
    op_wait_set_kernel_frames(&record.sample, kernel, count, whole);
    hold(switches, thread, record);
}

static bool end_wait(const struct op_switches *switches, struct thread *thread,
                     struct op_record *record)
{
    struct op_wait wait = thread->held.record.wait;
    bool is_known = thread->has_sample && wait.start && wait.start <= record->time;
    thread->has_sample = false;
    if (!is_known)
        return false;
    wait.end = record->time;
    struct op_wait_choice choice =
        op_wait_meter_add(&thread->meter, wait.end - wait.start, switches->period, wait.end);
    record->sample = thread->held.record.sample;
    op_wait_set_ended(record, wait, choice);
    return choice.weight;
}

bool op_switches_take(struct op_switches *switches, struct op_record *record)
{
    if (record->type == OP_RECORD_EXIT) {
        free_thread(switches, op_table_get_pointer(&switches->threads, record->tid, 0));
        op_table_remove(&switches->threads, record->tid, 0);
        return false;
    }
    struct thread *thread = find_thread(switches, record);
    if (!thread)
        return false;
    if (record->type == OP_RECORD_SAMPLE) {
        hold_sample(switches, thread, *record);
    } else if (record->context_switch.is_out) {
        thread->held.record.wait.start = record->time;
        if (record->context_switch.is_preemption)
            thread->held.record.wait.cause = OP_WAIT_RUNNABLE;
    } else {
        return end_wait(switches, thread, record);
    }
    return false;
}

void op_switches_adopt(struct op_switches *switches, const struct op_record *record)
{
    struct thread *thread =
        op_table_get(&switches->threads, record->tid, 0) ? NULL : find_thread(switches, record);
    if (thread)
        hold(switches, thread, *record);
}

void op_switches_find_blocked(struct op_switches *switches, uint64_t began_before,
                              op_record_handler *handle, void *context)
{
    size_t position = 0;
    for (struct thread *thread; (thread = op_table_next_pointer(&switches->threads, &position));) {
        uint64_t start = thread->held.record.wait.start;
        if (!thread->has_sample || !start || start > began_before ||
            began_before < thread->report_again)
            continue;
        thread->report_again = op_wait_next_report(start, began_before);
        handle(context, &thread->held.record);
    }
}

void op_switches_add_pids(const struct op_switches *switches, struct op_id_list *pids)
{
    size_t position = 0;
    for (struct thread *thread; (thread = op_table_next_pointer(&switches->threads, &position));)
        if (!op_id_list_has(pids, thread->held.record.pid))
            op_id_list_add(pids, thread->held.record.pid);
}
