/*
 * Without BPF nothing of ours runs at the hit. The kernel copies registers and the top of the stack
 * into the record, and read-only data can be had from the file: those are exact. Any other memory
 * is read when the record arrives, by which time the program may have changed it.
 */
#include "tools/opprobe/values.h"

#include <elf.h>

#include "cli/cli.h"
#include "libproc/proc.h"
#include "libutil/cursor.h"
#include "libutil/io.h"

/* The most stack that a record carries. An argument beyond it is read late, from the process. */
#define MAX_STACK_COPY 16384
#define USUAL_FRAME 256
/* A frame also holds saved registers, padding and outgoing arguments. */
#define FRAME_SLACK 96
/* A string may be in a caller's frame. */
#define STRING_REACH 256
#define SMALLEST_PAGE 4096

enum reading forecast_reading(const struct op_sdt_argument *argument, unsigned machine)
{
    if (argument->place != OP_SDT_MEMORY)
        return argument->place == OP_SDT_UNREADABLE ? READ_FAILED : READ_EXACT;
    if (argument->base == op_sdt_frame_pointer(machine))
        return READ_IN_FRAME;
    if (argument->base != op_sdt_stack_pointer(machine))
        return READ_LATE;
    if (argument->index != OP_SDT_NO_REGISTER)
        return READ_IN_FRAME;
    return argument->offset <= MAX_STACK_COPY - 8 ? READ_EXACT : READ_LATE;
}

/*
 * Guesses the size of the site's frame from the "sub $N, %rsp" that opens its function. Every byte
 * of stack that is copied takes room in the ring; a wrong guess only makes a value late.
 */
static uint64_t guess_frame_size(const struct site *site)
{
    const struct op_sdt_notes *notes = &site->file->notes;
    struct op_elf_function function;
    uint8_t code[48];
    uint64_t offset;
    if (notes->machine == EM_AARCH64 ||
        op_elf_function_at(notes->elf, site->note->address, &function) ||
        !op_elf_offset_of(notes->elf, function.entry, &offset) ||
        op_pread_all(site->file->fd, code, sizeof code, offset) != sizeof code)
        return USUAL_FRAME;
    for (size_t i = 0; i < sizeof code; i++) {
        struct op_cursor cursor = op_cursor_over(code + i, sizeof code - i);
        uint16_t opcode = op_cursor_u16(&cursor);
        if (opcode == 0xec83) /* N is under 128 */
            break;
        if (opcode == 0xec81)
            return (uint64_t)op_cursor_u32(&cursor) + FRAME_SLACK;
    }
    return USUAL_FRAME;
}

bool is_string(const struct site *site, const struct wanted_values *wanted, size_t index)
{
    const struct op_sdt_argument *argument = &site->arguments[index];
    return (wanted->strings >> index & 1) && !argument->is_float &&
           argument->size == (argument->narrow ? 4 : 8);
}

/* How much of the stack, from its pointer up, is likely to hold a memory operand. */
static uint64_t stack_needed(const struct site *site, const struct op_sdt_argument *argument)
{
    switch (forecast_reading(argument, site->file->notes.machine)) {
    case READ_EXACT:
        return argument->offset + argument->size;
    case READ_IN_FRAME:
        return guess_frame_size(site) + (argument->offset < USUAL_FRAME ? argument->offset : 0);
    default:
        /* Any register may point to a local variable. */
        return argument->relocated ? 0 : OP_MIN(guess_frame_size(site), 2 * USUAL_FRAME);
    }
}

struct capture plan_capture(const struct site *site, const struct wanted_values *wanted)
{
    unsigned machine = site->file->notes.machine;
    struct capture capture = {0};
    uint64_t stack = 0;
    for (size_t i = 0; i < site->argument_count; i++) {
        const struct op_sdt_argument *argument = &site->arguments[i];
        if (!(wanted->numbers >> i & 1))
            continue;
        if (argument->base != OP_SDT_NO_REGISTER)
            capture.registers |= UINT64_C(1) << argument->base;
        if (argument->index != OP_SDT_NO_REGISTER)
            capture.registers |= UINT64_C(1) << argument->index;
        uint64_t needed = argument->place == OP_SDT_MEMORY ? stack_needed(site, argument) : 0;
        stack = OP_MAX(stack, needed);
        capture.reads_late |= forecast_reading(argument, machine) == READ_LATE;
        if (is_string(site, wanted, i)) {
            needed = OP_MIN(guess_frame_size(site), MAX_STRING) + STRING_REACH;
            stack = OP_MAX(stack, needed);
            capture.reads_late = true;
        }
    }
    capture.stack_size = (uint32_t)(OP_MIN(stack, MAX_STACK_COPY) + 7) & ~7U;
    if (stack)
        capture.registers |= UINT64_C(1) << op_sdt_stack_pointer(machine);
    return capture;
}

void hit_init(struct hit *hit, const struct site *site, const struct op_record *record)
{
    const struct op_sample *sample = &record->sample;
    hit->site = site;
    hit->record = record;
    const uint64_t *next = sample->registers;
    for (uint64_t mask = next ? sample->register_mask : 0; mask; mask &= mask - 1)
        hit->registers[__builtin_ctzll(mask)] = *next++;
}

static uint64_t load_bias(const struct hit *hit)
{
    return hit->record->sample.ip - hit->site->note->address;
}

/* The bytes from `address` on that are known as they were at the hit; often there are none. */
static struct op_cursor exact_memory(const struct hit *hit, uint64_t address)
{
    const struct op_sample *sample = &hit->record->sample;
    const struct op_sdt_notes *notes = &hit->site->file->notes;
    if (sample->stack_size && sample->registers) {
        uint64_t depth = address - hit->registers[op_sdt_stack_pointer(notes->machine)];
        if (depth < sample->stack_size)
            return op_cursor_over(sample->stack + depth, sample->stack_size - depth);
    }
    size_t size = 0;
    const uint8_t *bytes = op_sdt_constant_data(notes, address - load_bias(hit), &size);
    return op_cursor_over(bytes, size);
}

static bool read_late(const struct hit *hit, uint64_t address, void *bytes, size_t size)
{
    int status = op_proc_read_memory(hit->record->tid, address, bytes, size);
    /* The thread may have ended while the first thread of its process lives. */
    if (status == -ESRCH)
        status = op_proc_read_memory(hit->record->pid, address, bytes, size);
    return !status;
}

enum reading hit_number(const struct hit *hit, size_t index, uint64_t *bits)
{
    if (index >= hit->site->argument_count)
        return READ_FAILED;
    const struct op_sdt_argument *argument = &hit->site->arguments[index];
    bool uses_registers =
        argument->base != OP_SDT_NO_REGISTER || argument->index != OP_SDT_NO_REGISTER;
    if (argument->place == OP_SDT_UNREADABLE || (uses_registers && !hit->record->sample.registers))
        return READ_FAILED;

    enum reading reading = READ_EXACT;
    uint64_t value = op_sdt_evaluate(argument, hit->registers, load_bias(hit));
    if (argument->place == OP_SDT_MEMORY) {
        uint8_t bytes[8] = {0};
        struct op_cursor memory = exact_memory(hit, value);
        const void *known = op_cursor_bytes(&memory, argument->size);
        if (known)
            memcpy(bytes, known, argument->size);
        else
            reading = read_late(hit, value, bytes, argument->size) ? READ_LATE : READ_FAILED;
        memory = op_cursor_over(bytes, sizeof bytes);
        value = op_cursor_u64(&memory);
    }
    *bits = op_sdt_integer(argument, value);
    return reading;
}

/* It reads a page at a time, because the page after a string's end need not exist. */
static bool read_late_string(const struct hit *hit, uint64_t address, size_t limit, bool counted,
                             struct op_buffer *text)
{
    while (text->size < limit) {
        size_t size = OP_MIN(limit - text->size, SMALLEST_PAGE - address % SMALLEST_PAGE);
        char *room = op_must(op_buffer_room(text, size));
        if (!read_late(hit, address, room, size))
            return false;
        size_t length = counted ? size : strnlen(room, size);
        text->size += length;
        if (length < size)
            break;
        address += size;
    }
    return true;
}

enum reading hit_string(const struct hit *hit, const struct wanted_values *wanted, size_t index,
                        struct op_buffer *text)
{
    uint64_t address, limit = MAX_STRING;
    bool counted = wanted->counted_strings >> index & 1;
    enum reading pointer = hit_number(hit, index, &address);
    enum reading length = counted ? hit_number(hit, wanted->length_of[index], &limit) : READ_EXACT;
    if (pointer == READ_FAILED || length == READ_FAILED || !address || (int64_t)limit < 0)
        return READ_FAILED;
    limit = OP_MIN(limit, MAX_STRING);
    if (hit->site->arguments[index].narrow)
        address = (uint32_t)address;

    op_buffer_clear(text);
    struct op_cursor memory = exact_memory(hit, address);
    size_t known = OP_MIN(op_cursor_left(&memory), limit);
    size_t size = counted ? known : strnlen((const char *)memory.next, known);
    if (size < known || size == limit) {
        op_buffer_put(text, memory.next, size);
        return OP_MAX(pointer, length);
    }
    return read_late_string(hit, address, limit, counted, text) ? READ_LATE : READ_FAILED;
}
