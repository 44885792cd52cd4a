#include "libkernel/perf/held_wait.h"

#include <errno.h>
#include <linux/perf_event.h>

#include "libutil/array.h"

static const void *keep(struct op_buffer *bytes, const void *part, size_t size)
{
    const void *copy = bytes->data + bytes->size;
    if (size)
        op_buffer_put(bytes, part, size);
    return copy;
}

int op_held_wait_set(struct op_held_wait *held, const struct op_record *record)
{
    const struct op_sample *from = &record->sample;
    size_t chain = from->chain_length * sizeof *from->chain;
    size_t registers = __builtin_popcountll(from->register_mask) * sizeof *from->registers;
    struct op_buffer *bytes = &held->bytes;
    op_buffer_clear(bytes);
    if (!op_buffer_room(bytes, 1 + chain + registers + from->interpreted_size + from->stack_size))
        return -ENOMEM;
    held->record = *record;
    struct op_sample *to = &held->record.sample;
    to->chain = keep(bytes, from->chain, chain);
    to->registers = keep(bytes, from->registers, registers);
    to->interpreted = keep(bytes, from->interpreted, from->interpreted_size);
    to->stack = keep(bytes, from->stack, from->stack_size);
    return 0;
}

void op_wait_set_kernel_frames(struct op_sample *sample, const uint64_t *addresses, size_t count,
                               uint64_t room[OP_WAIT_WHOLE_CHAIN_LIMIT])
{
    size_t length = 0, user = 0;
    room[length++] = PERF_CONTEXT_KERNEL;
    for (size_t i = 0; i < count && length < OP_WAIT_WHOLE_CHAIN_LIMIT; i++)
        room[length++] = addresses[i];
    while (user < sample->chain_length && sample->chain[user] != PERF_CONTEXT_USER)
        user++;
    while (user < sample->chain_length && length < OP_WAIT_WHOLE_CHAIN_LIMIT)
        room[length++] = sample->chain[user++];
    sample->chain = room;
    sample->chain_length = (uint32_t)length;
    sample->in_kernel = true;
    /* A thread that has never run has one address, which is a function's first and follows no call.
     */
    sample->ip = count ? addresses[0] - (count > 1) : 0;
}

void op_wait_set_ended(struct op_record *record, struct op_wait wait, struct op_wait_choice choice)
{
    uint64_t length = wait.end - wait.start;
    wait.runnable = OP_MIN(wait.runnable, length);
    wait.news = choice.mark ? OP_WAIT_SAMPLED : OP_WAIT_ENDED;
    if (choice.mark > length - wait.runnable)
        wait.cause = OP_WAIT_RUNNABLE;
    record->type = OP_RECORD_WAIT;
    record->sample.weight = choice.weight;
    record->wait = wait;
}
