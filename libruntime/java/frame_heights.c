/*
 * One pass over the code suffices. Nearly all of a method runs with its whole frame, and the rest
 * is reached from an entry or by a forward branch. A patched instruction can leave stray bytes that
 * derail the decoding, so the pass starts afresh at each offset that HotSpot itself has recorded.
 */
#include "libruntime/java/frame_heights.h"

#include "libruntime/java/effect.h"
#include "libutil/array.h"
#include "libutil/table.h"

enum {
    /* A height beyond this, either way, is unknown. */
    HEIGHT_LIMIT = 1 << 28,
    UNKNOWN = -HEIGHT_LIMIT,
};

struct state {
    int32_t height;
    uint32_t flags;
};

struct pass {
    const struct op_hotspot_code *code;
    struct op_buffer *heights;
    struct state whole; /* the state in the method's body */
    struct state now, written;
    struct op_table targets; /* the states at forward branches' targets, where they are not whole */
};

static bool is_same(struct state a, struct state b)
{
    return a.height == b.height && a.flags == b.flags;
}

static void write_state(struct pass *pass, size_t offset)
{
    if (pass->heights->size && is_same(pass->now, pass->written))
        return;
    struct op_hotspot_height entry = {(uint32_t)offset, pass->now.height, pass->now.flags};
    op_buffer_put(pass->heights, &entry, sizeof entry);
    pass->written = pass->now;
}

static void grow(struct state *state, int64_t bytes)
{
    int64_t height = state->height + bytes;
    bool is_known = state->height != UNKNOWN && height > -HEIGHT_LIMIT && height < HEIGHT_LIMIT;
    state->height = is_known ? (int32_t)height : UNKNOWN;
}

static void apply_move(struct state *state, const struct op_effect *effect)
{
    if (effect->to == OP_RSP && effect->from == OP_RSP)
        grow(state, -effect->offset);
    else if (effect->to == OP_RSP)
        state->height = UNKNOWN;
    else if (effect->to == OP_RBP && effect->from == OP_RSP && !effect->offset &&
             state->height == 8 && state->flags)
        state->flags |= OP_HOTSPOT_FP_IS_FRAME;
    else if (effect->to == OP_RBP)
        state->flags &= ~(uint32_t)OP_HOTSPOT_FP_IS_FRAME;
}

static void apply(struct state *state, const struct op_effect *effect)
{
    switch (effect->kind) {
    case OP_EFFECT_PUSH:
        if (effect->from == OP_RBP && !state->height)
            state->flags = OP_HOTSPOT_SAVED_FP;
        grow(state, 8);
        break;
    case OP_EFFECT_POP:
        if (effect->to == OP_RBP && (state->height == 8 || state->height == UNKNOWN))
            *state = (struct state){0};
        else
            grow(state, -8);
        break;
    case OP_EFFECT_LEAVE:
        *state = (struct state){0};
        break;
    case OP_EFFECT_STORE:
        if (effect->to == OP_RSP && effect->from == OP_RBP && effect->offset == state->height - 8)
            state->flags |= OP_HOTSPOT_SAVED_FP;
        break;
    case OP_EFFECT_MOVE:
        apply_move(state, effect);
        break;
    case OP_EFFECT_LOAD:
        state->height = effect->to == OP_RSP ? UNKNOWN : state->height;
        break;
    case OP_EFFECT_LOSE_SP:
        state->height = UNKNOWN;
        break;
    default:
        break;
    }
}

/* The table's values may not be zero. */
#define IN_USE (UINT64_C(1) << 63)

static bool note_target(struct pass *pass, uint64_t target)
{
    uint64_t packed = IN_USE | (uint64_t)pass->now.flags << 32 | (uint32_t)pass->now.height;
    return is_same(pass->now, pass->whole) || target >= pass->code->size ||
           !op_table_put(&pass->targets, target, 0, packed);
}

/* Sets the state at `offset`. `falls_through` says that the previous instruction leads there. */
static void arrive(struct pass *pass, size_t offset, bool falls_through)
{
    const struct op_hotspot_code *code = pass->code;
    uint64_t packed = op_table_get(&pass->targets, offset, 0);
    if (code->marks[offset] == OP_HOTSPOT_MARK_RECORDED && op_ends_in_call(code->bytes, offset)) {
        pass->now.height = pass->whole.height;
        pass->now.flags |= pass->whole.flags;
        write_state(pass, offset - 1);
    } else if (code->marks[offset] == OP_HOTSPOT_MARK_ENTRY) {
        pass->now = (struct state){0};
    } else if (packed) {
        pass->now = (struct state){(int32_t)(uint32_t)packed, (uint32_t)((packed & ~IN_USE) >> 32)};
    } else if (!falls_through) {
        /* A stub runs with the method's own return address on top of the frame. */
        pass->now = pass->whole;
        grow(&pass->now, offset >= code->stub_offset ? 8 : 0);
    }
    write_state(pass, offset);
}

bool op_hotspot_find_heights(const struct op_hotspot_code *code, struct op_buffer *heights,
                             struct op_buffer *returns)
{
    struct pass pass = {.code = code, .heights = heights};
    if (code->frame_size >= 16)
        pass.whole = (struct state){code->frame_size - 8, OP_HOTSPOT_SAVED_FP};
    struct op_effect effect = {.kind = OP_EFFECT_NONE};
    bool has_memory = true;
    for (size_t offset = 0, next_mark = 0; offset < code->size && has_memory;) {
        arrive(&pass, offset, effect.kind < OP_EFFECT_JUMP);
        if (effect.kind == OP_EFFECT_CALL || code->marks[offset] == OP_HOTSPOT_MARK_RECORDED)
            op_buffer_u32(returns, (uint32_t)offset);
        while (next_mark < code->size && (next_mark <= offset || !code->marks[next_mark]))
            next_mark++;
        effect = op_effect_of(code->bytes + offset, code->bytes + next_mark);
        offset += effect.size;
        apply(&pass.now, &effect);
        if ((effect.kind == OP_EFFECT_BRANCH || effect.kind == OP_EFFECT_JUMP) && effect.offset > 0)
            has_memory = note_target(&pass, offset + (uint64_t)effect.offset);
    }
    op_table_free(&pass.targets);
    return has_memory && !heights->failed && !returns->failed;
}
