/*
 * Walks the frames of the sampled CPython thread.
 *
 * The thread's state is found in the interpreters' lists, by the `thread_id` that pthread_self()
 * gave. That is the address of the thread's control block, which begins at the thread pointer on
 * x86-64, and ends there on AArch64. Unlike CPython's thread-local variable, that needs neither a
 * hidden symbol nor the C library's layout, and it finds a thread that has let go of the GIL. The
 * state that was found is tried first at the thread's next sample.
 */
#ifndef LIBRUNTIME_PYTHON_WALKER_H
#define LIBRUNTIME_PYTHON_WALKER_H

#include "libruntime/inspect/walker.h"
#include "libruntime/python/layout.h"

enum {
    /* From 3.12 on, a frame with this owner or a higher one only marks a call from C. */
    OP_PYTHON_ENTRY_OWNER = 3,
    /* After a search of many threads in vain, one sample for each this many is not searched for. */
    OP_PYTHON_THREADS_PER_SAMPLE = 32,
    /* So many bytes at the end of a name or path go into a cookie. */
    OP_PYTHON_HASHED_BYTES = 64,
    /* A control block is smaller than this, and a stack lies between any two of them. */
    OP_PYTHON_CONTROL_BLOCK_LIMIT = 4096,
};

enum op_python_phase {
    OP_PYTHON_START,
    OP_PYTHON_INTERPRETER,
    OP_PYTHON_THREAD,
    OP_PYTHON_FRAME,
};

struct __attribute__((may_alias)) op_python_walk {
    uint64_t phase;
    uint64_t interpreter, thread; /* the next ones to look at */
    uint64_t newest_interpreter;
    uint32_t threads_seen;
    uint8_t trying_hint, met_own_thread, left_a_loop, has_loose_frames;
    uint64_t frame, cframe, outer_cframe;
    /* The last code object and file name, which the next frame often shares. */
    uint64_t code, cookie, file, file_hash;
};
_Static_assert(sizeof(struct op_python_walk) <= sizeof((struct op_walk *)0)->state, "too large");

/* The indexes in `walk->hint`. */
enum {
    OP_PYTHON_HINT_THREAD,
    OP_PYTHON_HINT_SAMPLES_TO_SKIP,
};

struct op_python_string {
    uint64_t data, length;
    uint64_t hash;   /* all ones until CPython has needed it */
    uint32_t width;  /* of a character: 1, 2 or 4 bytes */
    bool is_compact; /* otherwise `data` is where the pointer to the characters lies */
};

OP_WALKER bool op_python_read_string(struct op_walk *walk, const struct op_python_layout *layout,
                                     uint64_t address, struct op_python_string *string)
{
    struct op_walk_block *block = &walk->blocks[1];
    if (!op_walk_fetch(walk, block, address, layout->string_ascii_data))
        return false;
    uint64_t state = op_walk_field(block, layout->string_state) >> (layout->string_kind_bit % 32);
    bool is_ascii = (state & 0x18) == 0x18;
    string->width = state & 7;
    string->is_compact = state & 8;
    string->length = op_walk_field(block, layout->string_length);
    string->hash = op_walk_field(block, layout->string_length + sizeof(uint64_t));
    string->data = address + (is_ascii ? layout->string_ascii_data : layout->string_compact_data);
    return true;
}

OP_WALKER uint64_t op_python_hash_string(struct op_walk *walk,
                                         const struct op_python_layout *layout, uint64_t address)
{
    struct op_python_string string;
    if (!op_python_read_string(walk, layout, address, &string))
        return 0;
    uint64_t hash = op_walk_mix(string.length, string.hash);
    if (string.hash != UINT64_MAX || !string.is_compact)
        return hash;
    struct op_walk_block *block = &walk->blocks[1];
    uint64_t size = string.length * string.width;
    uint64_t tail = size < OP_PYTHON_HASHED_BYTES ? size : OP_PYTHON_HASHED_BYTES;
    __builtin_memset(block->bytes, 0, OP_PYTHON_HASHED_BYTES);
    op_walk_fetch(walk, block, string.data + size - tail, tail);
    for (uint64_t offset = 0; offset < OP_PYTHON_HASHED_BYTES; offset += sizeof(uint64_t))
        hash = op_walk_mix(hash, op_walk_field(block, offset));
    return hash;
}

/* Returns a field of the code object that op_python_fetch_code() read last. */
OP_WALKER uint64_t op_python_code_field(const struct op_walk *walk,
                                        const struct op_python_layout *layout, uint32_t offset)
{
    return op_walk_field(&walk->blocks[0], offset - layout->code_first_line);
}

/*
 * Fetches a code object and computes its cookie. From 3.12 on, code objects are numbered. Before
 * that the text of the name and of the path goes into the cookie, because code that is compiled and
 * freed in a loop gets the same addresses for all of its parts each time.
 */
OP_WALKER bool op_python_fetch_code(struct op_walk *walk, const struct op_python_layout *layout,
                                    uint64_t code, uint64_t *cookie)
{
    struct op_python_walk *state = (struct op_python_walk *)walk->state;
    if (!op_walk_fetch(walk, &walk->blocks[0], code + layout->code_first_line, layout->code_size))
        return false;
    uint64_t file = op_python_code_field(walk, layout, layout->code_file);
    uint64_t name = op_python_code_field(walk, layout, layout->code_name);
    uint64_t mixed = (uint32_t)op_python_code_field(walk, layout, layout->code_first_line);
    mixed = op_walk_mix(op_walk_mix(op_walk_mix(0, mixed), file), name);
    mixed = op_walk_mix(mixed, op_python_code_field(walk, layout, layout->code_lines));

    uint32_t version = (uint32_t)op_python_code_field(walk, layout, layout->code_version);
    if (layout->code_version && version) {
        *cookie = op_walk_mix(mixed, version);
        return true;
    }
    if (file != state->file) {
        state->file = file;
        state->file_hash = op_python_hash_string(walk, layout, file);
    }
    mixed = op_walk_mix(mixed, state->file_hash);
    *cookie = op_walk_mix(mixed, op_python_hash_string(walk, layout, name));
    return true;
}

OP_WALKER void op_python_copy_string(struct op_walk *walk, const struct op_python_layout *layout,
                                     uint64_t address)
{
    struct op_python_string string;
    if (op_python_read_string(walk, layout, address, &string))
        op_walk_copy(walk, address, string.data - address + string.length * string.width);
}

OP_WALKER void op_python_copy_code(struct op_walk *walk, const struct op_python_layout *layout,
                                   uint64_t code)
{
    op_walk_copy(walk, code + layout->code_first_line, layout->code_size);
    op_python_copy_string(walk, layout, op_python_code_field(walk, layout, layout->code_name));
    op_python_copy_string(walk, layout, op_python_code_field(walk, layout, layout->code_file));
    uint64_t lines = op_python_code_field(walk, layout, layout->code_lines);
    op_walk_copy(walk, lines,
                 layout->bytes_data + op_walk_word(walk, lines + layout->bytes_length));
}

/* Returns the offset in the bytecode, in bytes. The frame's code object has been fetched. */
OP_WALKER uint32_t op_python_position(struct op_walk *walk, const struct op_python_layout *layout,
                                      uint64_t code, uint64_t position, uint32_t copy)
{
    if (layout->minor >= 11) {
        uint64_t bytecode = code + layout->code_bytecode;
        /* The array of copies begins with its length. */
        if (layout->code_copies && copy)
            bytecode = op_walk_word(walk, op_python_code_field(walk, layout, layout->code_copies) +
                                              sizeof(uint64_t) * (1 + (uint64_t)copy));
        position -= bytecode;
    } else if (layout->minor == 10) {
        position *= 2;
    }
    /* A frame that has not begun to run points just before its bytecode. */
    return (int32_t)position < 0 ? 0 : (uint32_t)position;
}

/* From 3.13 on, a frame of no function sits below each specialised call of an __init__. */
OP_WALKER bool op_python_is_shim(const struct op_walk *walk, const struct op_python_layout *layout)
{
    return !(uint32_t)op_python_code_field(walk, layout, layout->code_first_line) &&
           op_python_code_field(walk, layout, layout->code_file) ==
               op_python_code_field(walk, layout, layout->code_name);
}

OP_WALKER bool op_python_add_frame(struct op_walk *walk, const struct op_python_layout *layout,
                                   uint64_t code, uint64_t position, uint32_t copy)
{
    struct op_python_walk *state = (struct op_python_walk *)walk->state;
    if (!code || (code != state->code && !op_python_fetch_code(walk, layout, code, &state->cookie)))
        return false;
    state->code = code;
    if (op_python_is_shim(walk, layout))
        return true;
    if (!op_walk_add_frame(walk, code, state->cookie,
                           op_python_position(walk, layout, code, position, copy)))
        return false;
    state->has_loose_frames = true;
    if (op_walk_is_new(walk, code, state->cookie))
        op_python_copy_code(walk, layout, code);
    return true;
}

/* Moves to a cframe, and returns its innermost frame in the versions that keep it there. */
OP_WALKER uint64_t op_python_enter_cframe(struct op_walk *walk,
                                          const struct op_python_layout *layout, uint64_t cframe)
{
    struct op_python_walk *state = (struct op_python_walk *)walk->state;
    struct op_walk_block *block = &walk->blocks[1];
    op_walk_fetch(walk, block, cframe, layout->cframe_previous + sizeof(uint64_t));
    state->cframe = cframe;
    state->outer_cframe = op_walk_field(block, layout->cframe_previous);
    return op_walk_field(block, layout->cframe_frame);
}

/*
 * 3.11 and 3.12 publish a new cframe a few instructions before they set its frame. If the innermost
 * cframe's frames lead nowhere, they were leftovers on the stack, and the walk begins one further
 * out.
 */
OP_WALKER bool op_python_recover(struct op_walk *walk, const struct op_python_layout *layout)
{
    struct op_python_walk *state = (struct op_python_walk *)walk->state;
    if (layout->thread_frame || state->left_a_loop || walk->header.truncated)
        return op_walk_give_up(walk);
    walk->header.size = 0;
    state->code = 0;
    state->has_loose_frames = false;
    state->left_a_loop = true;
    state->frame = op_python_enter_cframe(walk, layout, state->outer_cframe);
    return true;
}

/* `frame` is the outermost one of a call of the interpreter's loop, and `state->frame` its caller.
 */
OP_WALKER bool op_python_leave_loop(struct op_walk *walk, const struct op_python_layout *layout,
                                    uint64_t frame)
{
    struct op_python_walk *state = (struct op_python_walk *)walk->state;
    /* From 3.12 on the entry frame itself is on the C stack. 3.9 has nothing there. */
    uint64_t stack_address = layout->minor >= 12 ? frame : state->cframe;
    if (layout->thread_cframe) {
        uint64_t outer = state->outer_cframe;
        if (op_python_enter_cframe(walk, layout, outer) != state->frame && !layout->thread_frame) {
            state->outer_cframe = outer;
            return op_python_recover(walk, layout);
        }
    }
    bool has_frames = state->has_loose_frames;
    state->has_loose_frames = false;
    state->left_a_loop = true;
    return !has_frames || op_walk_leave_loop(walk, stack_address);
}

OP_WALKER bool op_python_step_frame(struct op_walk *walk, const struct op_python_layout *layout)
{
    struct op_python_walk *state = (struct op_python_walk *)walk->state;
    struct op_walk_block *block = &walk->blocks[1];
    uint64_t frame = state->frame;
    if (!frame && !state->has_loose_frames) {
        /* A thread that called into another interpreter has frames in an older one too. */
        state->phase = walk->header.size ? OP_PYTHON_INTERPRETER : OP_PYTHON_THREAD;
        return !walk->header.size || state->interpreter;
    }
    if (!op_walk_fetch(walk, block, frame, layout->frame_size))
        return op_python_recover(walk, layout);
    state->frame = op_walk_field(block, layout->frame_previous);
    uint8_t entry = (uint8_t)op_walk_field(block, layout->frame_entry);
    if (layout->minor < 12 || entry < OP_PYTHON_ENTRY_OWNER) {
        /* From 3.14 on, the low bits of a reference are a tag. */
        uint64_t code = op_walk_field(block, layout->frame_code) & ~(uint64_t)3;
        if (!op_python_add_frame(walk, layout, code, op_walk_field(block, layout->frame_position),
                                 (uint32_t)op_walk_field(block, layout->frame_copy)))
            return op_python_recover(walk, layout);
        if (layout->minor >= 12 || (layout->minor == 11 && !entry))
            return true;
    }
    return op_python_leave_loop(walk, layout, frame);
}

OP_WALKER bool op_python_is_own_thread(const struct op_walk *walk, uint64_t id)
{
    return id && (walk->thread_pointer - id < OP_PYTHON_CONTROL_BLOCK_LIMIT ||
                  walk->in_control_block - id < OP_PYTHON_CONTROL_BLOCK_LIMIT);
}

OP_WALKER bool op_python_step_thread(struct op_walk *walk, const struct op_python_layout *layout)
{
    struct op_python_walk *state = (struct op_python_walk *)walk->state;
    struct op_walk_block *block = &walk->blocks[1];
    uint64_t thread = state->thread;
    if (!thread || !op_walk_fetch(walk, block, thread, layout->thread_id + sizeof(uint64_t))) {
        if (state->trying_hint)
            state->interpreter = state->newest_interpreter;
        state->trying_hint = false;
        state->phase = OP_PYTHON_INTERPRETER;
        return true;
    }
    state->threads_seen++;
    state->thread = state->trying_hint ? 0 : op_walk_field(block, layout->thread_next);
    if (!op_python_is_own_thread(walk, op_walk_field(block, layout->thread_id)))
        return true;
    /* The hint serves only while the process has one interpreter. */
    bool is_in_newest =
        op_walk_field(block, layout->thread_interpreter) == state->newest_interpreter;
    if (state->trying_hint && !is_in_newest)
        return true;
    walk->hint[OP_PYTHON_HINT_THREAD] = is_in_newest && !state->interpreter ? thread : 0;
    state->met_own_thread = true;

    state->frame = op_walk_field(block, layout->thread_frame);
    if (layout->thread_cframe) {
        uint64_t frame =
            op_python_enter_cframe(walk, layout, op_walk_field(block, layout->thread_cframe));
        if (!layout->thread_frame)
            state->frame = frame;
    }
    state->phase = OP_PYTHON_FRAME;
    return true;
}

OP_WALKER bool op_python_step(struct op_walk *walk, const struct op_python_layout *layout)
{
    struct op_python_walk *state = (struct op_python_walk *)walk->state;
    uint64_t *samples_to_skip = &walk->hint[OP_PYTHON_HINT_SAMPLES_TO_SKIP];
    if (state->phase == OP_PYTHON_FRAME)
        return op_python_step_frame(walk, layout);
    if (state->phase == OP_PYTHON_THREAD)
        return op_python_step_thread(walk, layout);

    if (state->phase == OP_PYTHON_START) {
        if (*samples_to_skip) {
            --*samples_to_skip;
            return false;
        }
        state->newest_interpreter =
            op_walk_word(walk, layout->runtime + layout->runtime_interpreters);
        state->thread = walk->hint[OP_PYTHON_HINT_THREAD];
        state->trying_hint = true;
    } else if (state->interpreter) {
        state->thread = op_walk_word(walk, state->interpreter + layout->interpreter_threads);
        state->interpreter = op_walk_word(walk, state->interpreter + layout->interpreter_next);
    } else {
        if (!state->met_own_thread)
            *samples_to_skip = state->threads_seen / OP_PYTHON_THREADS_PER_SAMPLE;
        return false;
    }
    state->phase = OP_PYTHON_THREAD;
    return true;
}

#endif
