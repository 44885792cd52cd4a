#include "daemon/main/directory_watch.h"

#include <stdio.h>
#include <string.h>
#include <sys/inotify.h>
#include <unistd.h>

#include "libsession/control/layout.h"

int op_directory_watch_open(void)
{
    return inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
}

static bool add(int watch, int directory, const char *folder)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/self/fd/%d/%s", directory, folder);
    return inotify_add_watch(watch, path, IN_DELETE | IN_MOVE | IN_DONT_FOLLOW | IN_ONLYDIR) >= 0;
}

bool op_directory_watch_renew(int watch, int directory)
{
    return add(watch, directory, ".") && add(watch, directory, OP_SAMPLES_NAME);
}

/* A file is published by renaming a draft, whose name contains the file's. */
static bool is_publication(const struct inotify_event *event)
{
    return event->mask & IN_MOVE && event->len &&
           (strstr(event->name, OP_STATUS_NAME) || strstr(event->name, OP_RUNTIMES_NAME) ||
            strstr(event->name, OP_COMPLETE_DUMP_NAME));
}

bool op_directory_watch_take(int watch)
{
    _Alignas(struct inotify_event) char events[4096];
    ssize_t size = read(watch, events, sizeof events);
    for (ssize_t at = 0; at < size;) {
        const struct inotify_event *event = (const void *)(events + at);
        if (!is_publication(event))
            return true;
        at += (ssize_t)(sizeof *event + event->len);
    }
    return false;
}
