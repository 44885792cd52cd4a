/*
 * Counts and times calls.
 *
 * To see a return, a tracer has to replace the return address. Keeping the original on a shadow
 * stack makes the program's life depend on that stack, which longjmp, exceptions, coroutines and
 * vfork all put out of step. Here each call site gets a thunk of its own for good, so the new
 * address says by itself, to us and to any unwinder, where the call came from. The shadow stack
 * holds start times only: when it is wrong or full, a call goes untimed and nothing else happens.
 *
 * Everything here may be interrupted by a signal handler that makes traced calls, or never returns.
 */
#include "client/optrace/calls.h"

#include <signal.h>
#include <time.h>
#include <unwind.h>

#include "client/optrace/analysis.h"
#include "client/optrace/selection.h"
#include "client/optrace/system.h"
#include "client/optrace/table_writer.h"

_Static_assert(offsetof(struct op_hook, slot) == OP_HOOK_SLOT &&
                   offsetof(struct op_hook, function) == OP_HOOK_FUNCTION &&
                   offsetof(struct op_trace_thread, area) == OP_THREAD_AREA &&
                   offsetof(struct op_trace_thread, epoch) == OP_THREAD_EPOCH &&
                   sizeof(struct op_trace_counter) == 1 << OP_COUNTER_SHIFT,
               "the assembly knows these");

/* Marks a call site whose return address must not be replaced. */
#define SITE_REFUSED (UINT64_C(1) << 63)
#define SITE_PROBES 64 /* a site that finds no free thunk within these goes untimed */
#define SIGNAL_FENCE() __atomic_signal_fence(__ATOMIC_SEQ_CST)

uintptr_t op_trace_sites[OP_TRACE_SITES];

/* The settings are copied, because their cache line in the table is written to. */
static enum op_trace_mode mode;
static bool uses_tsc;
static int (*vdso_clock_gettime)(clockid_t, struct timespec *);

void op_trace_find_clock(void)
{
    mode = op_trace_table->header.mode;
    uses_tsc = op_trace_table->header.uses_tsc;
    for (const struct op_trace_module *module = NULL; (module = op_module_next(module));) {
        if (module->is_vdso)
            vdso_clock_gettime = (void *)op_module_export(module, "__vdso_clock_gettime");
    }
}

__attribute__((noinline)) static uint64_t monotonic_clock(void)
{
    struct timespec time = {0};
    if (!vdso_clock_gettime || vdso_clock_gettime(CLOCK_MONOTONIC, &time))
        OP_SYSCALL(SYS_clock_gettime, CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

static inline uint64_t now(void)
{
    return OP_LIKELY(uses_tsc) ? __builtin_ia32_rdtsc() : monotonic_clock();
}

/* This is one instruction, so that a signal cannot come between the read and the write. */
static inline void add(uint64_t *counter, uint64_t amount)
{
    __asm__ volatile("addq %1, %0" : "+m"(*counter) : "er"(amount) : "cc");
}

static inline void trace_event(enum op_trace_event_kind kind, uint32_t function, uint32_t depth,
                               uint64_t ticks)
{
    if (OP_UNLIKELY(mode == OP_TRACE_PRINT))
        op_trace_send_event(kind, function, depth, ticks);
}

/* Finds the hook's row in the table. Returns 0 if there is none. */
__attribute__((noinline)) static uint32_t find_function_id(struct op_hook *hook)
{
    const char *name = hook->module->strings + hook->symbol->st_name;
    struct op_definition definition = hook->expected;
    bool is_bound = op_module_binding(hook->module, hook->symbol, *hook->slot, &definition);

    enum op_trace_hazard hazard = op_hazard_by_name(name);
    struct op_code code;
    if (!hazard && mode != OP_TRACE_COUNT && definition.address && !op_is_allocator(name) &&
        op_module_code(definition.module, definition.address, &code) &&
        op_reads_return_address(&code, (void *)definition.address))
        hazard = OP_TRACE_READS_CALLER;
    hook->hazard = hazard;

    uint32_t function =
        op_trace_function_id(name, definition.module ? definition.module->name : "", hazard);
    if (is_bound)
        OP_STORE(&hook->function, function);
    return function;
}

/*
 * A runtime that walks its own frames, as V8, HotSpot and Go do, would not know a thunk. Its return
 * addresses reach the tracer when a C function that it called ends in a tail call.
 */
__attribute__((noinline)) static bool may_replace(uintptr_t site)
{
    const struct op_trace_module *module = op_module_at(site - 6);
    struct op_code segment;
    if (!module || !op_module_code(module, site - 6, &segment))
        return false;
    const uint8_t *code = (const uint8_t *)site;
    struct op_code_range range;
    return code[-5] == 0xe8 || (code[-6] == 0xff && code[-5] == 0x15) ||
           op_find_code_range(&module->layout, code - 1, &range);
}

static inline const void *thunk_for(uintptr_t site)
{
    size_t index = (site * UINT64_C(0x9e3779b97f4a7c15)) >> (64 - OP_TRACE_SITE_BITS);
    for (unsigned probes = 0; probes < SITE_PROBES;) {
        uintptr_t known = OP_LOAD(&op_trace_sites[index]);
        if (OP_LIKELY(known == site))
            return op_trace_thunks + index * OP_TRACE_THUNK_BYTES;
        if (known == (site | SITE_REFUSED) || !site)
            return NULL;
        if (known) {
            index = (index + 1) % OP_TRACE_SITES;
            probes++;
        } else {
            OP_SWAP_IF(&op_trace_sites[index], 0, may_replace(site) ? site : site | SITE_REFUSED);
            /* Takes the page fault now, or it would be part of the first call's time. */
            (void)*(const volatile uint8_t *)&op_trace_thunks[index * OP_TRACE_THUNK_BYTES];
        }
    }
    op_trace_count_loss(OP_TRACE_LOST_SITE);
    return NULL;
}

static inline bool is_thunk(uintptr_t address)
{
    return address - (uintptr_t)op_trace_thunks < (size_t)OP_TRACE_SITES * OP_TRACE_THUNK_BYTES;
}

static void restore_site(uintptr_t *return_slot)
{
    size_t index = (*return_slot - (uintptr_t)op_trace_thunks) / OP_TRACE_THUNK_BYTES;
    *return_slot = op_trace_sites[index];
}

/*
 * libunwind enters a handler by overwriting the return address where it found it, and ours is in no
 * such place. It searches for the handler first, though, so we put the original back then.
 */
int op_trace_personality(int version, int actions, uint64_t kind, void *exception, void *context)
{
    (void)version, (void)kind, (void)exception;
    const struct op_trace_module *unwinder = op_module_at((uintptr_t)__builtin_return_address(0));
    if (actions & _UA_SEARCH_PHASE && unwinder && op_module_export(unwinder, "_ULx86_64_step")) {
        uintptr_t (*get_cfa)(void *) = (void *)op_module_export(unwinder, "_Unwind_GetCFA");
        uintptr_t *return_slot = get_cfa ? (uintptr_t *)(get_cfa(context) & -8) - 1 : NULL;
        if (return_slot && is_thunk(*return_slot))
            restore_site(return_slot);
    }
    return _URC_CONTINUE_UNWIND;
}

static void abandon_frames(struct op_trace_area *area, uint32_t kept)
{
    for (uint32_t depth = area->depth; depth > kept; depth--)
        trace_event(OP_TRACE_ABANDONED, area->frames[depth - 1].function, depth - 1, 0);
    area->depth = kept;
}

/* Drops the frames below `limit`, which were left without a return, and gives the new depth. */
__attribute__((noinline)) static uint32_t drop_dead_frames(struct op_trace_area *area,
                                                           uintptr_t limit)
{
    /* A handler's own stack may well lie above the calls that it has interrupted. */
    stack_t alternate = {0};
    OP_SYSCALL(SYS_sigaltstack, NULL, &alternate);
    uintptr_t floor = alternate.ss_flags & SS_ONSTACK ? (uintptr_t)alternate.ss_sp : 0;

    uint32_t kept = area->depth;
    while (kept && area->frames[kept - 1].return_slot < limit &&
           area->frames[kept - 1].return_slot >= floor)
        kept--;
    abandon_frames(area, kept);
    return kept;
}

static inline void open_frame(struct op_trace_area *area, uint32_t depth, uint32_t function,
                              const struct op_trace_counter *counter, uintptr_t return_slot)
{
    struct op_trace_frame *frame = &area->frames[depth];
    /*
     * The slot is set before the depth rises, so that a signal handler does not drop the frame as
     * dead. It is set again afterwards, since a handler may have used the same frame in between.
     */
    frame->return_slot = return_slot;
    SIGNAL_FENCE();
    area->depth = depth + 1;
    SIGNAL_FENCE();
    frame->return_slot = return_slot;
    frame->function = function;
    frame->counter = (uint32_t)((const char *)counter - (const char *)op_trace_table);
    frame->start = now();
    SIGNAL_FENCE();
    frame->total_before = counter->total;
    frame->accounted_before = area->accounted;
}

const void *op_trace_enter(struct op_hook *hook, uintptr_t *return_slot)
{
    uint32_t function = OP_LOAD(&hook->function);
    if (OP_UNLIKELY(!function) && !hook->silent)
        function = find_function_id(hook);

    /* A tail call from a timed function shares its thunk, and the two return together. */
    bool is_tail_call = is_thunk(*return_slot);
    if (OP_UNLIKELY(is_tail_call && hook->hazard)) {
        restore_site(return_slot);
        op_trace_leave(return_slot);
    }
    struct op_trace_area *area = op_trace_own_area();
    if (OP_UNLIKELY(!function)) {
        if (!hook->silent)
            op_trace_count_loss(OP_TRACE_LOST_NAME);
        return NULL;
    }

    struct op_trace_counter *counter = op_trace_counter_of(area, function);
    if (OP_UNLIKELY(!counter)) {
        OP_FETCH_ADD(&op_trace_table->shared_calls[function], 1);
        if (mode != OP_TRACE_COUNT)
            op_trace_count_loss(OP_TRACE_LOST_AREA);
        trace_event(OP_TRACE_UNTIMED_CALL, function, area->depth, 0);
        return NULL;
    }
    add(&counter->calls, 1);
    if (OP_UNLIKELY(mode == OP_TRACE_COUNT))
        return NULL;

    uint32_t depth = area->depth;
    uintptr_t limit = (uintptr_t)return_slot + !is_tail_call;
    if (OP_UNLIKELY(depth && area->frames[depth - 1].return_slot < limit))
        depth = drop_dead_frames(area, limit);

    const void *thunk = NULL;
    bool is_timed = !hook->hazard;
    if (OP_UNLIKELY(is_timed && depth >= area->usable_depth))
        is_timed = op_trace_grow_frames(area);
    if (OP_LIKELY(is_timed && !is_tail_call)) {
        thunk = thunk_for(*return_slot);
        is_timed = thunk != NULL;
    }
    trace_event(is_timed ? OP_TRACE_CALL : OP_TRACE_UNTIMED_CALL, function, depth, 0);
    if (OP_LIKELY(is_timed))
        open_frame(area, depth, function, counter, (uintptr_t)return_slot);
    return thunk;
}

static inline void close_frame(struct op_trace_area *area, uint32_t depth)
{
    const struct op_trace_frame *frame = &area->frames[depth];
    struct op_trace_counter *counter = (void *)((char *)op_trace_table + frame->counter);
    uint32_t function = frame->function;
    uint64_t in_callees = area->accounted - frame->accounted_before;
    uint64_t in_recursion = counter->total - frame->total_before;
    SIGNAL_FENCE();
    int64_t signed_elapsed = (int64_t)(now() - frame->start);
    uint64_t elapsed = signed_elapsed > 0 ? (uint64_t)signed_elapsed : 0;
    uint64_t self = elapsed > in_callees ? elapsed - in_callees : 0;
    SIGNAL_FENCE();
    area->depth = depth;

    add(&counter->timed_calls, 1);
    add(&counter->total, elapsed > in_recursion ? elapsed - in_recursion : 0);
    add(&counter->self, self);
    add(&area->accounted, self);
    trace_event(OP_TRACE_RETURN, function, depth, elapsed);
}

void op_trace_leave(const uintptr_t *return_slot)
{
    struct op_trace_area *area = op_trace_own_area();
    uint32_t depth = area->depth;
    while (depth && OP_UNLIKELY(area->frames[depth - 1].return_slot != (uintptr_t)return_slot))
        depth--;
    /* The call began before a fork, in another thread, or before a switch of stacks. */
    if (OP_UNLIKELY(!depth))
        return;
    if (OP_UNLIKELY(depth != area->depth))
        abandon_frames(area, depth);
    do
        close_frame(area, --depth);
    while (depth && OP_UNLIKELY(area->frames[depth - 1].return_slot == (uintptr_t)return_slot));
}
