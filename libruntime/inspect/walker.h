/*
 * What the walker of an interpreter is written against. A walker follows frames that lie outside
 * the C stack, so it has to run at the moment of the sample: it is compiled into the BPF program.
 * The same source is compiled as ordinary C, so that tests replay it on saved memory.
 *
 * A walker is one inline function in a header,
 *
 *     OP_WALKER bool op_NAME_step(struct op_walk *walk, const struct op_NAME_layout *layout);
 *
 * which is called until it returns false. For the kernel's verifier, one call does a small, fixed
 * amount of work, such as one frame, with no open-ended loop and few local variables. What it must
 * remember goes into `walk->state`. Any read may fail, because BPF cannot fault a page in.
 */
#ifndef LIBRUNTIME_INSPECT_WALKER_H
#define LIBRUNTIME_INSPECT_WALKER_H

#include <stdbool.h>

#include "libruntime/inspect/walk_record.h"

#define OP_WALKER static inline __attribute__((always_inline))

enum {
    /* The calls of a walker for one sample. Past it the stack is marked as truncated. */
    OP_WALK_STEP_LIMIT = 8192,
    OP_WALK_BLOCK_SIZE = 256,
    /* Copies start only in this first part of a record, so that room is left for the frames. */
    OP_WALK_COPY_ROOM = 12 * 1024,
    /* The highest offset in a record at which an entry still fits. */
    OP_WALK_LAST_ENTRY = OP_WALK_RECORD_LIMIT - sizeof(struct op_walk_entry),
};

/* The start of a structure in the process, fetched with one read. */
struct op_walk_block {
    uint8_t bytes[OP_WALK_BLOCK_SIZE + sizeof(uint64_t)];
};

struct op_memory;

struct op_walk {
    /* The thread as it was sampled. `registers` are x86-64's, indexed by DWARF's numbers. */
    uint64_t thread_pointer, pc, sp;
    uint64_t registers[16];
    /* Where `thread_pointer` may be stale, an address in the thread's control block; or 0. */
    uint64_t in_control_block;

    /* For the walker. `state` is zero at the first step. `hint` is what the walker left there at
     * the thread's last sample, or zero; it may also be another thread's, so check what it says. */
    uint64_t state[16];
    uint64_t hint[2];
    struct op_walk_block blocks[2];

    struct op_memory *memory; /* outside BPF */
    uint32_t alignment, mark; /* the record is written from `mark` on */
    struct op_walk_header header;
    /* The spare room lets the verifier see that an entry which starts within the limit fits. */
    uint8_t entries[OP_WALK_RECORD_LIMIT + sizeof(struct op_walk_entry) + OP_WALK_COPY_LIMIT];
};

/* The BPF program defines these two before it includes this header, and walker.c for the rest. */
#ifndef __bpf__
/* Returns false, and leaves zeroes, if the memory cannot be read. */
bool op_walk_read(struct op_walk *walk, uint64_t address, void *bytes, uint32_t size);
/* Returns true the first time that it sees this value in the walk's process, and rarely again. */
bool op_walk_remember(struct op_walk *walk, uint64_t value);

/* Prepares a walk outside BPF. The caller then sets the thread's registers. */
void op_walk_begin(struct op_walk *walk, struct op_memory *memory);
#endif

/*
 * Lowers a uint64_t to `limit`, for the verifier's sake. A check in C is not enough: the compiler
 * may check one copy of the value and use another, such as one that it put on the stack before.
 * What comes out of here is bounded before it can be copied.
 */
#ifdef __bpf__
#define OP_WALK_BOUND(variable, limit)                                                             \
    __asm__ volatile("if %0 <= %1 goto +1\n\t%0 = %1" : "+r"(variable) : "i"(limit))
#else
#define OP_WALK_BOUND(variable, limit) ((variable) = (variable) > (limit) ? (limit) : (variable))
#endif

/* Returns the word at `address`, or 0 if it cannot be read. */
OP_WALKER uint64_t op_walk_word(struct op_walk *walk, uint64_t address)
{
    uint64_t word;
    op_walk_read(walk, address, &word, sizeof word);
    return word;
}

/* Fetches the first `size` bytes of a structure. Each cache line costs, so ask for few. */
OP_WALKER bool op_walk_fetch(struct op_walk *walk, struct op_walk_block *block, uint64_t address,
                             uint64_t size)
{
    if (size > OP_WALK_BLOCK_SIZE)
        return false;
    OP_WALK_BOUND(size, OP_WALK_BLOCK_SIZE);
    return op_walk_read(walk, address, block->bytes, (uint32_t)size);
}

/* Returns a field of a fetched structure. Cast the result for a field of less than eight bytes. */
OP_WALKER uint64_t op_walk_field(const struct op_walk_block *block, uint64_t offset)
{
    typedef uint64_t __attribute__((aligned(1), may_alias)) unaligned_word;
    __asm__ volatile("" : "+r"(offset)); /* so that the remainder is taken here, for the verifier */
    const uint8_t *field = block->bytes + offset % OP_WALK_BLOCK_SIZE;
#ifdef __bpf__
    return *(const uint64_t *)field; /* clang would read an unaligned word byte by byte */
#endif
    return *(const unaligned_word *)field;
}

/* Folds a value into a cookie. */
OP_WALKER uint64_t op_walk_mix(uint64_t cookie, uint64_t value)
{
    cookie = (cookie ^ value) * 0x9e3779b97f4a7c15;
    return cookie ^ cookie >> 29;
}

/* Ends a walk that cannot reach the outermost frame: `return op_walk_give_up(walk);` */
OP_WALKER bool op_walk_give_up(struct op_walk *walk)
{
    walk->header.truncated = 1;
    return false;
}

OP_WALKER bool op_walk_add(struct op_walk *walk, enum op_walk_entry_type type, uint64_t address,
                           uint64_t cookie, uint32_t position)
{
    uint64_t used = walk->header.size;
    if (used > OP_WALK_LAST_ENTRY)
        return op_walk_give_up(walk);
    OP_WALK_BOUND(used, OP_WALK_LAST_ENTRY);
    *(struct op_walk_entry *)(walk->entries + used) =
        (struct op_walk_entry){address, cookie, position, type};
    walk->header.size = (uint32_t)(used + sizeof(struct op_walk_entry));
    return true;
}

/*
 * Adds a frame. `function` and `cookie` are what the inspector's describe() is asked about. The
 * cookie must differ between any two functions that may have one address in turn. False if the
 * record is full.
 */
OP_WALKER bool op_walk_add_frame(struct op_walk *walk, uint64_t function, uint64_t cookie,
                                 uint32_t position)
{
    return op_walk_add(walk, OP_WALK_FRAME, function, cookie, position);
}

/* Says that the frames added since the last such call ran in one call of the interpreter's loop. */
OP_WALKER bool op_walk_leave_loop(struct op_walk *walk, uint64_t stack_address)
{
    return op_walk_add(walk, OP_WALK_LOOP, stack_address, 0, 0);
}

/*
 * True if the function of the frame just added has not been seen before. The walker then passes all
 * that describe() will read to op_walk_copy(), so that the function gets its name even if it is
 * freed, or its process ends, before the daemon looks.
 */
OP_WALKER bool op_walk_is_new(struct op_walk *walk, uint64_t function, uint64_t cookie)
{
    return walk->header.size < OP_WALK_COPY_ROOM &&
           op_walk_remember(walk, op_walk_mix(op_walk_mix(0, function), cookie));
}

/* Copies memory into the record, unless it is too much or cannot be read. */
OP_WALKER void op_walk_copy(struct op_walk *walk, uint64_t address, uint64_t size)
{
    uint64_t used = walk->header.size;
    if (size > OP_WALK_COPY_LIMIT || used > OP_WALK_LAST_ENTRY - OP_WALK_COPY_LIMIT)
        return;
    OP_WALK_BOUND(size, OP_WALK_COPY_LIMIT);
    OP_WALK_BOUND(used, OP_WALK_LAST_ENTRY - OP_WALK_COPY_LIMIT);
    struct op_walk_entry *entry = (struct op_walk_entry *)(walk->entries + used);
    if (!op_walk_read(walk, address, entry + 1, (uint32_t)size))
        return;
    *entry = (struct op_walk_entry){address, 0, (uint32_t)size, OP_WALK_MEMORY};
    walk->header.size = (uint32_t)(used + sizeof *entry + op_walk_padded(size));
}

#endif
