#include "libkernel/perf/sweeper.h"

#include <linux/perf_event.h>
#include <stdio.h>

#include "libkernel/perf/held_wait.h"
#include "libproc/lines.h"
#include "libproc/proc.h"
#include "libutil/clock.h"
#include "libutil/queue.h"

/* The sweep pauses while this many threads' stacks wait to be taken. */
#define FOUND_LIMIT 64
/* How long stopping waits for the thread. */
#define STOP_SECONDS 2
#define PAGE 4096

/* perf's numbers of the stack pointer and the program counter, which is all that /proc shows. */
#if defined(__x86_64__)
#define PROC_REGISTERS (UINT64_C(1) << 7 | UINT64_C(1) << 8)
#elif defined(__aarch64__)
#define PROC_REGISTERS (UINT64_C(1) << 31 | UINT64_C(1) << 32)
#else
#define PROC_REGISTERS UINT64_C(0)
#endif
/* The most registers that a sample has. */
#define REGISTER_LIMIT 33

struct op_sweeper {
    struct op_sweeper_options options;
    pthread_t thread;
    /* The first carries `sweep`. The second carries held waits, and then `sweep` to end them. */
    struct op_queue *asked, *found;
    struct op_sweep sweep;
    int status; /* of the sweep, once it has ended */
    bool is_busy;
};

static void free_found(struct op_sweeper *sweeper, void *item)
{
    if (item && item != &sweeper->sweep) {
        op_buffer_free(&((struct op_held_wait *)item)->bytes);
        free(item);
    }
}

static int hand_over(struct op_sweeper *sweeper, const struct op_record *record)
{
    struct op_held_wait *held = calloc(1, sizeof *held);
    int status = held ? op_held_wait_set(held, record) : -ENOMEM;
    if (status || (status = op_queue_push(sweeper->found, held, true)))
        free_found(sweeper, held);
    return status;
}

/* Gives a sample the general registers and the program counter, in the order of perf's numbers. */
static void set_registers(struct op_sample *sample, const struct op_user_registers *r,
                          uint64_t registers[REGISTER_LIMIT])
{
#ifdef OP_BPF_AARCH64
    const uint64_t mode_32 = 0x10;
    bool is_32_bit = r->pstate & mode_32;
    memcpy(registers, r, REGISTER_LIMIT * sizeof *registers);
    sample->register_mask = (UINT64_C(1) << REGISTER_LIMIT) - 1;
#else
    const uint16_t code_segment_32 = 0x23;
    bool is_32_bit = (uint16_t)r->cs == code_segment_32;
    const uint64_t ordered[] = {r->ax, r->bx, r->cx,  r->dx,  r->si,  r->di,  r->bp,  r->sp, r->ip,
                                r->r8, r->r9, r->r10, r->r11, r->r12, r->r13, r->r14, r->r15};
    memcpy(registers, ordered, sizeof ordered);
    sample->register_mask = 0xff01ff;
#endif
    sample->register_abi = is_32_bit ? PERF_SAMPLE_REGS_ABI_32 : PERF_SAMPLE_REGS_ABI_64;
    sample->registers = registers;
}

static int take_from_bpf(void *sweeper, const struct op_blocked_thread *thread)
{
    struct op_record record = {.type = OP_RECORD_WAIT, .pid = thread->pid, .tid = thread->tid};
    record.wait = (struct op_wait){.news = thread->start ? OP_WAIT_GOES_ON : OP_WAIT_UNKNOWN,
                                   .cause = (enum op_wait_cause)thread->cause,
                                   .start = thread->start};
    if (!thread->start)
        return hand_over(sweeper, &record);

    struct op_sample *sample = &record.sample;
    uint64_t chain[OP_WAIT_WHOLE_CHAIN_LIMIT];
    op_wait_set_kernel_frames(sample, thread->chain.addresses,
                              OP_MIN(thread->chain.length, OP_WAIT_CHAIN_LIMIT), chain);
    sample->cgroup = thread->cgroup;
    uint64_t registers[REGISTER_LIMIT];
    if (thread->registers.ip) {
        set_registers(sample, &thread->registers, registers);
        sample->stack = thread->stack;
        sample->stack_size = (uint32_t)OP_MIN(thread->stack_size, sizeof thread->stack);
    }
    const struct op_walk_header *walked = &thread->walk.header;
    if (walked->generation && (walked->size || walked->truncated)) {
        sample->interpreted = walked;
        sample->interpreted_size = sizeof *walked + OP_MIN(walked->size, OP_WALK_RECORD_LIMIT);
    }
    return hand_over(sweeper, &record);
}

/* The line of a blocked thread ends with its stack pointer and its program counter. */
static int take_last_two_numbers(void *context, char *line)
{
    uint64_t *numbers = context;
    for (const char *word; *(word = op_take_word(&line));) {
        numbers[0] = numbers[1];
        numbers[1] = strtoull(word, NULL, 16);
    }
    return 0;
}

static uint32_t copy_stack(uint32_t tid, uint64_t sp, uint8_t *stack, uint32_t limit)
{
    uint32_t size = 0;
    while (size < limit) {
        uint32_t part = OP_MIN(limit - size, PAGE - (uint32_t)((sp + size) % PAGE));
        if (op_proc_read_memory(tid, sp + size, stack + size, part))
            break;
        size += part;
    }
    return size;
}

static int take_from_proc(struct op_sweeper *sweeper, uint32_t pid, uint32_t tid, uint8_t *stack)
{
    const struct op_sweeper_options *options = &sweeper->options;
    struct op_proc_stat stat;
    if (op_proc_stat(options->root, pid, tid, &stat) || strchr("RZX", stat.state))
        return 0;
    struct op_record record = {.type = OP_RECORD_WAIT, .pid = pid, .tid = tid};
    record.wait = (struct op_wait){.news = OP_WAIT_GOES_ON,
                                   .cause = stat.state == 'D' ? OP_WAIT_DISK : OP_WAIT_SLEEP,
                                   .start = sweeper->sweep.began_before};
    char path[64];
    uint64_t registers[2] = {0};
    snprintf(path, sizeof path, "proc/%u/task/%u/syscall", pid, tid);
    op_visit_lines(options->root, path, take_last_two_numbers, registers);
    /* Without the right to trace the thread, its time is counted at an unknown address. */
    record.sample = (struct op_sample){.ip = registers[1], .in_kernel = !registers[1]};
    if (registers[1] && PROC_REGISTERS != 0) {
        record.sample.register_abi = PERF_SAMPLE_REGS_ABI_64;
        record.sample.register_mask = PROC_REGISTERS;
        record.sample.registers = registers;
        record.sample.stack = stack;
        record.sample.stack_size = copy_stack(tid, registers[0], stack, options->stack_size);
    }
    return hand_over(sweeper, &record);
}

static int sweep_proc(struct op_sweeper *sweeper)
{
    const struct op_id_list *pids = &sweeper->sweep.pids;
    struct op_id_list tids = {0};
    uint8_t *stack = malloc(sweeper->options.stack_size + 1);
    int status = stack ? 0 : -ENOMEM;
    for (size_t i = 0; !status && i < pids->count; i++) {
        if (op_proc_tids(sweeper->options.root, pids->items[i], &tids))
            continue;
        for (size_t j = 0; !status && j < tids.count; j++)
            status = take_from_proc(sweeper, pids->items[i], tids.items[j], stack);
    }
    OP_ARRAY_FREE(&tids);
    free(stack);
    return status;
}

static void *run(void *context)
{
    struct op_sweeper *sweeper = context;
    struct op_bpf_waits *bpf = sweeper->options.bpf;
    for (struct op_sweep *sweep; (sweep = op_queue_pop(sweeper->asked, true));) {
        sweeper->status = bpf ? op_bpf_waits_find_blocked(bpf, sweep->began_before, sweep->epoch,
                                                          take_from_bpf, sweeper)
                              : sweep_proc(sweeper);
        OP_ARRAY_FREE(&sweep->pids);
        op_queue_push(sweeper->found, sweep, true);
    }
    return NULL;
}

static void destroy(struct op_sweeper *sweeper)
{
    for (void *item; sweeper->found && (item = op_queue_pop(sweeper->found, false));)
        free_found(sweeper, item);
    op_queue_destroy(sweeper->asked);
    op_queue_destroy(sweeper->found);
    free(sweeper);
}

int op_sweeper_start(const struct op_sweeper_options *options, struct op_sweeper **result)
{
    struct op_sweeper *sweeper = malloc(sizeof *sweeper);
    if (!sweeper)
        return -ENOMEM;
    *sweeper = (struct op_sweeper){
        .options = *options, .asked = op_queue_create(1), .found = op_queue_create(FOUND_LIMIT)};
    int status = sweeper->asked && sweeper->found
                     ? op_thread_start(&sweeper->thread, "op-sweeper", run, sweeper)
                     : -ENOMEM;
    if (status)
        destroy(sweeper);
    else
        *result = sweeper;
    return status;
}

bool op_sweeper_stop(struct op_sweeper *sweeper)
{
    if (!sweeper)
        return true;
    op_queue_close(sweeper->asked);
    op_queue_close(sweeper->found);
    struct timespec deadline = {.tv_sec = time(NULL) + STOP_SECONDS};
    if (pthread_timedjoin_np(sweeper->thread, NULL, &deadline))
        return false;
    destroy(sweeper);
    return true;
}

bool op_sweeper_is_busy(const struct op_sweeper *sweeper)
{
    return sweeper->is_busy;
}

void op_sweeper_ask(struct op_sweeper *sweeper, struct op_sweep sweep)
{
    sweeper->sweep = sweep;
    sweeper->is_busy = true;
    op_queue_push(sweeper->asked, &sweeper->sweep, true);
}

int op_sweeper_take(struct op_sweeper *sweeper, uint64_t epoch, uint64_t deadline,
                    op_record_handler *handle, void *context)
{
    /* Past the deadline, one call still empties a full queue, but does not keep up with it. */
    for (int late = 0; sweeper->is_busy && late <= FOUND_LIMIT; late += op_now() >= deadline) {
        void *item = op_queue_pop(sweeper->found, false);
        if (!item && !op_queue_await(sweeper->found, deadline))
            break;
        if (item == &sweeper->sweep) {
            sweeper->is_busy = false;
            return sweeper->status;
        }
        if (item && sweeper->sweep.epoch == epoch)
            handle(context, &((struct op_held_wait *)item)->record);
        free_found(sweeper, item);
    }
    return 0;
}

int op_sweeper_fd(const struct op_sweeper *sweeper)
{
    return op_queue_fd(sweeper->found);
}
