#include "daemon/feeds/jit/events.h"

#include <errno.h>
#include <fnmatch.h>
#include <sys/eventfd.h>

#include "libutil/io.h"
#include "libutil/text.h"

/* Past this many waiting events, further ones are dropped. The follower logs that, and asks /proc
 * for what it may have missed. */
#define QUEUE_LIMIT 32768
/* The follower is woken after this many events, even if none of them is urgent. */
#define BATCH 512

bool op_jit_is_dump_path(const char *path)
{
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    if (!strncmp(name, "memfd:", 6))
        name += 6;
    return !strncmp(name, "jit-", 4) &&
           (!fnmatch("*.dump", name, 0) || !fnmatch("*.dump (deleted)", name, 0));
}

static bool may_hold_generated_code(const char *path)
{
    static const char *const prefixes[] = {"//anon",    "[anon", "[heap]",         "/memfd:",
                                           "/dev/zero", "/SYSV", "/anon_hugepage", "/dev/shm/"};
    return !*path || op_begins_with_any(path, prefixes, OP_COUNT_OF(prefixes));
}

static atomic_ushort *urgency_of(struct op_jit_events *events, uint32_t pid)
{
    return &events->urgent[pid % OP_COUNT_OF(events->urgent)];
}

void op_jit_events_set_urgent(struct op_jit_events *events, uint32_t pid, bool is_urgent)
{
    *urgency_of(events, pid) += is_urgent ? 1 : -1;
}

/* `dump` is the mapping of a jitdump, or NULL. */
static void enqueue(struct op_jit_events *events, enum op_jit_event_type type,
                    struct op_process_news news, const struct op_mmap *dump)
{
    size_t path_size = dump ? strlen(dump->path) + 1 : 0;
    struct op_jit_event *event = malloc(sizeof *event + path_size);
    if (event) {
        *event = (struct op_jit_event){.type = type, .news = news};
        if (dump) {
            event->mapping = *dump;
            event->mapping.path = memcpy(event->path, dump->path, path_size);
        }
    }
    if (!event || op_queue_push(events->queue, event, false)) {
        free(event);
        if (!events->first_drop)
            events->first_drop = OP_MAX(news.time, 1);
    }
    if (++events->since_wake == BATCH || type != OP_JIT_PROCESS || *urgency_of(events, news.pid) ||
        (news.parent_pid && *urgency_of(events, news.parent_pid))) {
        events->since_wake = 0;
        op_jit_events_wake(events);
    }
}

static void on_process(void *events, const struct op_process_news *news)
{
    enqueue(events, OP_JIT_PROCESS, *news, NULL);
}

static void on_mapping(void *events, uint32_t pid, uint64_t time, const struct op_mmap *mapping)
{
    struct op_process_news news = {.pid = pid, .time = time};
    if (op_jit_is_dump_path(mapping->path))
        enqueue(events, OP_JIT_DUMP_MAPPED, news, mapping);
    else if (may_hold_generated_code(mapping->path))
        enqueue(events, OP_JIT_ANONYMOUS_CODE, news, NULL);
}

static void on_miss(void *events, uint32_t pid, uint64_t address, uint64_t time)
{
    (void)address;
    if (pid)
        enqueue(events, OP_JIT_MISS, (struct op_process_news){.pid = pid, .time = time}, NULL);
}

int op_jit_events_init(struct op_jit_events *events, struct op_observers *observers)
{
    struct op_observer observer = {
        .context = events, .process = on_process, .mapping = on_mapping, .miss = on_miss};
    *events = (struct op_jit_events){.queue = op_queue_create(QUEUE_LIMIT),
                                     .wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
    return events->queue && events->wake_fd >= 0 ? op_observers_add(observers, &observer) : -ENOMEM;
}

void op_jit_events_free(struct op_jit_events *events)
{
    for (void *event; events->queue && (event = op_queue_pop(events->queue, false));)
        free(event);
    op_queue_destroy(events->queue);
    op_close(&events->wake_fd);
}

void op_jit_events_wake(struct op_jit_events *events)
{
    eventfd_write(events->wake_fd, 1);
}
