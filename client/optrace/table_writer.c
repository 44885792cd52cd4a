#include "client/optrace/table_writer.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <time.h>

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23
#endif

/* A new thread checks this many areas for an ended owner before it takes a fresh one. */
#define AREA_PROBES 8

struct op_trace_table *op_trace_table;
struct op_trace_process op_trace_process;
__thread struct op_trace_thread op_trace_thread
    __attribute__((tls_model("initial-exec"))) = {.epoch = UINT32_MAX};

static struct op_trace_area no_area;

bool op_trace_open_table(const char *path)
{
    long fd = OP_SYSCALL(SYS_openat, AT_FDCWD, path, O_RDWR | O_CLOEXEC | O_NOCTTY);
    if (fd < 0)
        return false;
    struct stat status = {0};
    OP_SYSCALL(SYS_fstat, fd, &status);
    long address = -EINVAL;
    if (status.st_size == sizeof *op_trace_table)
        address = OP_SYSCALL(SYS_mmap, 0, status.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, fd);
    OP_SYSCALL(SYS_close, fd);
    if (address < 0)
        return false;

    struct op_trace_table *table = (void *)address;
    if (!op_same(table->header.magic, OP_TRACE_MAGIC) ||
        table->header.version != OP_TRACE_VERSION ||
        OP_SYSCALL(SYS_madvise, &op_trace_process, sizeof op_trace_process, MADV_WIPEONFORK)) {
        OP_SYSCALL(SYS_munmap, table, sizeof *table);
        return false;
    }
    OP_SYSCALL(SYS_madvise, table, sizeof *table, MADV_DONTDUMP);
    OP_SYSCALL(SYS_madvise, table, sizeof *table, MADV_RANDOM);
    op_trace_table = table;
    return true;
}

void op_trace_count_loss(enum op_trace_loss loss)
{
    OP_FETCH_ADD(&op_trace_table->header.losses[loss], 1);
}

/* Takes `amount` from a supply of `limit`. Returns where it starts, or -1. */
static int64_t reserve(uint32_t *used, uint32_t amount, uint32_t limit)
{
    if (OP_LOAD(used) >= limit)
        return -1;
    int64_t start = OP_FETCH_ADD(used, amount);
    return start + amount <= limit ? start : -1;
}

/* Has the file system allocate a page now, when a refusal is an error and not yet a SIGBUS. */
static bool allocate_page(const void *address)
{
    uintptr_t page = (uintptr_t)address & -(uintptr_t)OP_TRACE_PAGE;
    long result = OP_SYSCALL(SYS_madvise, page, OP_TRACE_PAGE, MADV_POPULATE_WRITE);
    return result != -EFAULT && result != -ENOMEM;
}

static uint32_t add_function(const char *name, const char *library, enum op_trace_hazard hazard)
{
    struct op_trace_table *table = op_trace_table;
    size_t name_size = op_length(name) + 1, library_size = op_length(library) + 1;
    int64_t id = reserve(&table->header.functions, 1, OP_TRACE_FUNCTIONS);
    if (id < 0)
        return 0;
    int64_t text =
        reserve(&table->header.name_bytes, name_size + library_size, OP_TRACE_NAME_BYTES);
    if (text < 0)
        return 0;
    __builtin_memcpy(table->names + text, name, name_size);
    __builtin_memcpy(table->names + text + name_size, library, library_size);
    table->functions[id].hazard = hazard;
    OP_STORE(&table->functions[id].name, (uint32_t)text);
    return (uint32_t)id;
}

uint32_t op_trace_function_id(const char *name, const char *library, enum op_trace_hazard hazard)
{
    struct op_trace_table *table = op_trace_table;
    uint32_t added = 0;
    uint32_t hash = (op_name_hash(name) ^ op_name_hash(library)) * 0x9e3779b1 >> 15;
    /* The index is never more than half full. */
    for (;; hash++) {
        uint16_t *entry = &table->function_by_hash[hash % (2 * OP_TRACE_FUNCTIONS)];
        if (!OP_LOAD(entry)) {
            added = added ? added : add_function(name, library, hazard);
            if (!added || OP_SWAP_IF(entry, 0, (uint16_t)added))
                return added;
        }
        const struct op_trace_function *known = &table->functions[*entry];
        const char *rest = op_after(table->names + known->name, name);
        if (rest && !*rest && op_same(rest + 1, library) && known->hazard == hazard)
            return *entry;
    }
}

/* Takes over an ended thread's area. Threads never give them back, as a killed one could not. */
static struct op_trace_area *inherit_area(uint64_t self, uint32_t probes)
{
    struct op_trace_table *table = op_trace_table;
    uint32_t count = OP_LOAD(&table->header.areas);
    count = count < OP_TRACE_THREADS ? count : OP_TRACE_THREADS;
    uint32_t first = OP_FETCH_ADD(&table->header.area_cursor, probes);
    for (uint32_t i = 0; i < probes && i < count; i++) {
        uint32_t index = (first + i) % count;
        uint64_t owner = OP_LOAD(&table->area_owners[index]);
        /* A thread's number means nothing in another PID namespace. */
        if (owner && owner >> 32 == self >> 32 &&
            OP_SYSCALL(SYS_kill, (uint32_t)owner, 0) == -ESRCH &&
            OP_SWAP_IF(&table->area_owners[index], owner, self))
            return &table->areas[index];
    }
    return NULL;
}

static struct op_trace_area *fresh_area(uint64_t self)
{
    struct op_trace_table *table = op_trace_table;
    int64_t index = reserve(&table->header.areas, 1, OP_TRACE_THREADS);
    if (index < 0 || !allocate_page(&table->areas[index]))
        return NULL;
    OP_STORE(&table->area_owners[index], self);
    return &table->areas[index];
}

struct op_trace_area *op_trace_claim_area(void)
{
    struct op_trace_process *process = &op_trace_process;
    if (!OP_LOAD(&process->epoch)) {
        uint32_t epoch = OP_FETCH_ADD(&op_trace_table->header.epochs, 1) % INT32_MAX + 1;
        /* Without /proc, the process counts as a namespace of its own. */
        struct stat status = {.st_ino = epoch};
        OP_SYSCALL(SYS_newfstatat, AT_FDCWD, "/proc/self/ns/pid", &status, 0);
        OP_SWAP_IF(&process->pid_namespace, 0, (uint32_t)status.st_ino);
        OP_SWAP_IF(&process->epoch, 0, epoch);
    }

    uint64_t self = (uint64_t)process->pid_namespace << 32 | (uint32_t)OP_SYSCALL(SYS_gettid);
    struct op_trace_area *area = inherit_area(self, AREA_PROBES);
    area = area ? area : fresh_area(self);
    area = area ? area : inherit_area(self, OP_TRACE_THREADS);
    area = area ? area : &no_area;
    area->depth = 0;
    op_trace_thread.area = area;
    OP_STORE(&op_trace_thread.epoch, process->epoch);
    return area;
}

uint32_t op_trace_claim_block(struct op_trace_area *area, uint32_t function)
{
    struct op_trace_table *table = op_trace_table;
    int64_t index = area == &no_area ? -1 : reserve(&table->header.blocks, 1, OP_TRACE_BLOCKS);
    if (index < 0 || !allocate_page(table->blocks[index]))
        return 0;
    /* A signal handler may have got there first. */
    uint32_t *entry = &area->blocks[function >> OP_TRACE_BLOCK_SHIFT];
    OP_SWAP_IF(entry, 0, (uint32_t)((char *)table->blocks[index] - (char *)table));
    return *entry;
}

bool op_trace_grow_frames(struct op_trace_area *area)
{
    uint32_t depth = area->usable_depth;
    if (depth >= OP_TRACE_DEPTH || !allocate_page((char *)&area->frames[depth + 1] - 1)) {
        op_trace_count_loss(OP_TRACE_LOST_DEPTH);
        return false;
    }
    uintptr_t end = ((uintptr_t)&area->frames[depth + 1] - 1) | (OP_TRACE_PAGE - 1);
    size_t usable = (end + 1 - (uintptr_t)area->frames) / sizeof *area->frames;
    area->usable_depth = usable < OP_TRACE_DEPTH ? usable : OP_TRACE_DEPTH;
    return true;
}

static bool wait_for_reader(void)
{
    int32_t reader = OP_LOAD(&op_trace_table->header.reader);
    if (!reader || OP_SYSCALL(SYS_kill, reader, 0) == -ESRCH)
        return false;
    OP_SYSCALL(SYS_nanosleep, &(struct timespec){.tv_nsec = 200000}, NULL);
    return true;
}

/*
 * An event appears whole or not at all, and anyone may then step the head past it. So a writer that
 * is stopped, killed or interrupted at any point holds nobody up.
 */
void op_trace_send_event(enum op_trace_event_kind kind, uint32_t function, uint32_t depth,
                         uint64_t ticks)
{
    struct op_trace_header *header = &op_trace_table->header;
    /* Asked each time, because a child of vfork shares all our memory. */
    long thread = OP_SYSCALL(SYS_gettid);
    struct op_trace_event event = {
        .ticks = ticks, .function = function, .kind = kind, .depth = depth, .thread = thread};
    for (bool sent = false; !sent;) {
        uint64_t tail = OP_LOAD(&header->event_tail);
        uint64_t head = OP_LOAD(&header->event_head);
        if (head - tail >= OP_TRACE_EVENTS) {
            if (wait_for_reader())
                continue;
            op_trace_count_loss(OP_TRACE_LOST_EVENT);
            return;
        }
        struct op_trace_event *place = &op_trace_table->events[head % OP_TRACE_EVENTS];
        struct op_trace_event old = *place;
        __atomic_thread_fence(__ATOMIC_ACQUIRE);
        if (OP_LOAD(&header->event_head) != head)
            continue;
        event.lap = head / OP_TRACE_EVENTS + 1;
        if (old.lap != event.lap) {
            sent = op_swap_16_bytes(place, &old, &event);
            if (!sent)
                continue;
        }
        OP_SWAP_IF(&header->event_head, head, head + 1);
    }
}
