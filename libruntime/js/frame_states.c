/*
 * All of V8's frames are chained by the frame pointer. But a sample often falls where the frame is
 * not built yet, is gone already, or is never built, and following the chain from there would skip
 * the caller. V8 has no unwind tables. It does enter and leave frames with fixed instructions, so
 * those are searched for.
 */
#include "libruntime/js/frame_states.h"

#include "libutil/array.h"

enum {
    /* Code with OP_V8_ONE_FRAME whose prologue is not within this many bytes enters with a frame.
     */
    PROLOGUE_DISTANCE_LIMIT = 256,
    /* From leaving a frame to the `ret`, or from one `ret` to the next. */
    RETURN_DISTANCE_LIMIT = 24,
    SEQUENCE_SIZE = 4,
    LOAD_ADDRESS_SIZE = 10,

    REX_B = 0x41,
    PUSH_RSI = 0x56,
    POP = 0x58,
    PUSH_NUMBER = 0x6a,
    LONG_DISPLACEMENT = 0x80,
    MOV_TO_EBX = 0xbb,
    RET_AND_DROP = 0xc2,
    RET = 0xc3,
    CALL = 0xe8,
    JMP = 0xe9,
};

/* `push rbp; mov rbp, rsp`, in its two encodings, and `mov rsp, rbp; pop rbp`. */
static const char prologue[] = "\x55\x48\x89\xe5", other_prologue[] = "\x55\x48\x8b\xec";
static const char epilogue[] = "\x48\x8b\xe5\x5d";

struct scan {
    struct op_buffer *spans;
    const struct op_v8_machine_code *code;
};

static uint8_t byte_at(const struct scan *scan, uint32_t at)
{
    return at < scan->code->size ? scan->code->bytes[at] : 0;
}

static bool has_sequence(const struct scan *scan, uint32_t at, const char *sequence)
{
    return at + SEQUENCE_SIZE <= scan->code->size &&
           !memcmp(scan->code->bytes + at, sequence, SEQUENCE_SIZE);
}

static bool has_prologue(const struct scan *scan, uint32_t at)
{
    return has_sequence(scan, at, prologue) || has_sequence(scan, at, other_prologue);
}

static void add(const struct scan *scan, uint32_t at, enum op_v8_frame_state state, unsigned holder)
{
    struct op_v8_span span = {scan->code->offset + at, state, scan->code->role, (uint16_t)holder};
    if (at < scan->code->size)
        op_buffer_put(scan->spans, &span, sizeof span);
}

/* Returns the offset of the next `ret`, or 0 if there is a jump first or none is near. */
static uint32_t find_return(const struct scan *scan, uint32_t from)
{
    for (uint32_t at = from; at < from + RETURN_DISTANCE_LIMIT && byte_at(scan, at) != JMP; at++) {
        if (byte_at(scan, at) == RET ||
            (byte_at(scan, at) == RET_AND_DROP && !byte_at(scan, at + 2)))
            return at;
    }
    return 0;
}

/* Returns true for a `pop` into one of r8 to r15, whose numbers are also DWARF's. */
static bool has_pop(const struct scan *scan, uint32_t at, unsigned *holder)
{
    *holder = 8 + byte_at(scan, at + 1) % 8;
    return byte_at(scan, at) == REX_B && byte_at(scan, at + 1) / 8 == POP / 8;
}

/*
 * Adds the spans from an epilogue's end to its last `ret`, and returns the offset after them. To
 * drop surplus arguments, the code pops the return address, moves the stack, and pushes it again.
 */
static uint32_t add_return(const struct scan *scan, uint32_t at)
{
    unsigned holder = 0;
    for (uint32_t end; (end = find_return(scan, at));) {
        add(scan, at, OP_V8_BARE, 0);
        while (at < end && !has_pop(scan, at, &holder))
            at++;
        if (at + 2 < end) {
            add(scan, at + 2, OP_V8_IN_REGISTER, holder);
            add(scan, end, OP_V8_BARE, 0);
        }
        at = end + (byte_at(scan, end) == RET ? 1 : 3);
        if (!has_pop(scan, at, &holder))
            break;
    }
    return at;
}

/* A stub's frame begins with a number that marks its type, and a function's with its context. */
static enum op_v8_frame_state state_after_prologue(const struct scan *scan, uint32_t end)
{
    if (scan->code->use != OP_V8_FRAME_ON_DEMAND)
        return OP_V8_FRAMED;
    if (byte_at(scan, end) == PUSH_NUMBER)
        return OP_V8_FRAMED_IF_MARKED;
    return byte_at(scan, end) == PUSH_RSI ? OP_V8_FRAMED_IF_FUNCTION : OP_V8_FRAMED;
}

static bool enters_with_frame(const struct scan *scan)
{
    if (scan->code->use != OP_V8_ONE_FRAME)
        return scan->code->use == OP_V8_CALLERS_FRAME;
    for (uint32_t at = 0; at < PROLOGUE_DISTANCE_LIMIT; at++) {
        if (has_prologue(scan, at))
            return false;
        if (has_sequence(scan, at, epilogue))
            break;
    }
    return true;
}

/* Sparkplug's code loads its frame's size and its bytecode, and then calls in one of four ways. */
static uint32_t find_end_of_first_call(const struct scan *scan)
{
    uint32_t call = (byte_at(scan, 0) == MOV_TO_EBX ? 5 : 2) + LOAD_ADDRESS_SIZE;
    if (byte_at(scan, call) == CALL)
        return call + 5;
    if (byte_at(scan, call) != REX_B)
        return call + LOAD_ADDRESS_SIZE + 3;
    return call + (byte_at(scan, call + 2) & LONG_DISPLACEMENT ? 7 : 4);
}

void op_v8_add_spans(struct op_buffer *spans, const struct op_v8_machine_code *code)
{
    struct scan scan = {spans, code};
    if (code->use == OP_V8_FRAME_BY_CALL) {
        add(&scan, 0, OP_V8_BARE, 0);
        add(&scan, find_end_of_first_call(&scan), OP_V8_FRAMED, 0);
        return;
    }
    enum op_v8_frame_state state = enters_with_frame(&scan) ? OP_V8_FRAMED : OP_V8_BARE;
    add(&scan, 0, state, 0);
    for (uint32_t at = 0; at < code->size;) {
        if (has_prologue(&scan, at)) {
            add(&scan, at, OP_V8_BARE, 0);
            at += SEQUENCE_SIZE;
            state = state_after_prologue(&scan, at);
            add(&scan, at, state, 0);
        } else if (has_sequence(&scan, at, epilogue)) {
            at = add_return(&scan, at + SEQUENCE_SIZE);
            add(&scan, at, state, 0);
        } else {
            at++;
        }
    }
}

void op_v8_add_span(struct op_buffer *spans, uint32_t offset, enum op_v8_frame_state state)
{
    op_buffer_put(spans, &(struct op_v8_span){.offset = offset, .state = state},
                  sizeof(struct op_v8_span));
}
