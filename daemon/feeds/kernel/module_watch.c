/*
 * The kernel sends no perf record for a module. Reading /proc/modules is cheap, so it is polled at
 * each uevent, after each second with samples, and soon after a miss. Reading kallsyms is slow, so
 * that is done only for a new module and at a limited rate, and the polls go on meanwhile.
 */
#include "daemon/feeds/kernel/module_watch.h"

#include <errno.h>
#include <poll.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "libkernel/uevent.h"
#include "libutil/clock.h"
#include "libutil/io.h"
#include "libutil/queue.h"

#define POLL_INTERVAL OP_SECOND
/* The uevent of an unloading comes just before the module is gone, so polls are then frequent. */
#define UNLOADING_INTERVAL (5 * OP_MILLISECOND)
#define UNLOADING_TIME (500 * OP_MILLISECOND)
/* Samples at unknown kernel addresses cause a poll at most this often. */
#define HINT_INTERVAL (200 * OP_MILLISECOND)
/* After READ_BURST reads of kallsyms, there is one in each READ_INTERVAL, and names come later. */
#define READ_INTERVAL (2 * OP_SECOND)
#define READ_BURST 16

struct op_module_watch {
    int root, wake_fd, uevent_fd;
    pthread_t thread;
    atomic_bool stopping;
    uint64_t next_hint;
    bool has_modules; /* a kernel that cannot load any has no /proc/modules */

    pthread_mutex_t lock; /* guards the rest */
    struct op_range_sink sink;
    struct op_module_history history;
    struct op_module_list modules;
    uint64_t last_poll, last_uevent;
    uint64_t reads_paid_until; /* each read of kallsyms moves it on by READ_INTERVAL */
};

static void poll_modules(struct op_module_watch *watch)
{
    if (op_uevent_drain(watch->uevent_fd, "/module/"))
        watch->last_uevent = op_now();
    watch->last_poll = op_now();
    if (!op_modules_read(watch->root, &watch->modules))
        op_module_history_update(&watch->history, &watch->modules, watch->last_poll);
}

static uint64_t next_poll(const struct op_module_watch *watch)
{
    uint64_t last = watch->last_poll;
    for (size_t i = 0; last < watch->last_uevent + UNLOADING_TIME && i < watch->modules.count; i++)
        if (watch->modules.items[i].state == OP_MODULE_UNLOADING)
            return last + UNLOADING_INTERVAL;
    return last + POLL_INTERVAL;
}

static void poll_if_due(void *context)
{
    struct op_module_watch *watch = context;
    struct pollfd uevents = {.fd = watch->uevent_fd, .events = POLLIN};
    if (op_now() >= next_poll(watch) || poll(&uevents, 1, 0) > 0)
        poll_modules(watch);
}

static bool may_read_names(struct op_module_watch *watch)
{
    uint64_t now = op_now();
    if (watch->reads_paid_until > now + READ_BURST * READ_INTERVAL)
        return false;
    watch->reads_paid_until = OP_MAX(watch->reads_paid_until, now) + READ_INTERVAL;
    return true;
}

static bool is_settled(const struct op_module_watch *watch)
{
    for (size_t i = 0; i < watch->modules.count; i++)
        if (watch->modules.items[i].state != OP_MODULE_LIVE)
            return false;
    return !op_module_history_needs_names(&watch->history);
}

/* Returns when to update next, unless a uevent or a hint comes first. */
static uint64_t update(struct op_module_watch *watch, bool urgent)
{
    pthread_mutex_lock(&watch->lock);
    poll_modules(watch);
    struct op_kallsyms *names = NULL;
    size_t named = watch->history.loads.count;
    if (op_module_history_needs_names(&watch->history) && (urgent || may_read_names(watch))) {
        struct op_kallsyms_options options = {watch->root, OP_KSYMBOL_MODULE, poll_if_due, watch};
        op_kallsyms_load(&options, &names);
    }
    op_module_history_emit(&watch->history, names, named, &watch->sink);
    watch->sink.flush(watch->sink.context);
    bool loaded_meanwhile = names && op_module_history_needs_names(&watch->history);
    uint64_t next = loaded_meanwhile ? 0 : is_settled(watch) ? UINT64_MAX : next_poll(watch);
    op_kallsyms_destroy(names);
    pthread_mutex_unlock(&watch->lock);
    return next;
}

static void *run(void *context)
{
    struct op_module_watch *watch = context;
    while (!watch->stopping) {
        uint64_t next = update(watch, false);
        struct pollfd waits[] = {{watch->wake_fd, POLLIN, 0}, {watch->uevent_fd, POLLIN, 0}};
        eventfd_t count;
        if (poll(waits, OP_COUNT_OF(waits), op_milliseconds_until(next)) > 0)
            eventfd_read(watch->wake_fd, &count);
    }
    return NULL;
}

static void destroy(struct op_module_watch *watch)
{
    op_close(&watch->wake_fd);
    op_close(&watch->uevent_fd);
    op_module_history_free(&watch->history);
    OP_ARRAY_FREE(&watch->modules);
    free(watch);
}

int op_module_watch_start(int root, struct op_module_history *history,
                          const struct op_range_sink *sink, struct op_module_watch **result)
{
    struct op_module_watch *watch = malloc(sizeof *watch);
    if (!watch)
        return -ENOMEM;
    *watch = (struct op_module_watch){.root = root,
                                      .uevent_fd = op_uevent_open(),
                                      .has_modules = !faccessat(root, "proc/modules", F_OK, 0),
                                      .lock = PTHREAD_MUTEX_INITIALIZER,
                                      .sink = *sink,
                                      .history = *history};
    *history = (struct op_module_history){0};
    watch->wake_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    int status =
        watch->wake_fd < 0 ? -errno : op_thread_start(&watch->thread, "modules", run, watch);
    if (status)
        destroy(watch);
    else
        *result = watch;
    return status;
}

void op_module_watch_stop(struct op_module_watch *watch)
{
    if (!watch)
        return;
    watch->stopping = true;
    eventfd_write(watch->wake_fd, 1);
    pthread_join(watch->thread, NULL);
    destroy(watch);
}

void op_module_watch_hint(struct op_module_watch *watch)
{
    uint64_t now = op_now();
    if (now < watch->next_hint || !watch->has_modules)
        return;
    watch->next_hint = now + HINT_INTERVAL;
    eventfd_write(watch->wake_fd, 1);
}

void op_module_watch_catch_up(struct op_module_watch *watch)
{
    update(watch, true);
}
