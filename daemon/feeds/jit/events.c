#include "daemon/feeds/jit/events.h"

#include <errno.h>
#include <fnmatch.h>
#include <sys/eventfd.h>

/* Past this many waiting events, further ones are dropped. The follower logs that, and asks /proc
 * for what it may have missed. */
#define QUEUE_LIMIT 32768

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
    for (size_t i = 0; i < OP_COUNT_OF(prefixes); i++) {
        if (!strncmp(path, prefixes[i], strlen(prefixes[i])))
            return true;
    }
    return !*path;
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
        if (!op_queue_push(events->queue, event, false))
            return;
    }
    free(event);
    if (!events->first_drop)
        events->first_drop = OP_MAX(news.time, 1);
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
    *events = (struct op_jit_events){.queue = op_queue_create(QUEUE_LIMIT)};
    return events->queue ? op_observers_add(observers, &observer) : -ENOMEM;
}

void op_jit_events_free(struct op_jit_events *events)
{
    for (void *event; events->queue && (event = op_queue_pop(events->queue, false));)
        free(event);
    op_queue_destroy(events->queue);
}

void op_jit_events_wake(struct op_jit_events *events)
{
    eventfd_write(op_queue_fd(events->queue), 1);
}
