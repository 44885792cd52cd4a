#include "libkernel/uevent.h"

#include <errno.h>
#include <linux/netlink.h>
#include <string.h>
#include <sys/socket.h>

#include "libutil/io.h"

enum {
    KERNEL_GROUP = 1,
    MESSAGES_AT_ONCE = 1024 /* so that a flood cannot hold up the caller; the rest stay queued */
};

int op_uevent_open(void)
{
    int fd = socket(AF_NETLINK, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_KOBJECT_UEVENT);
    struct sockaddr_nl address = {.nl_family = AF_NETLINK, .nl_groups = KERNEL_GROUP};
    if (fd >= 0 && bind(fd, (const struct sockaddr *)&address, sizeof address))
        op_close(&fd);
    return fd;
}

bool op_uevent_drain(int fd, const char *folder)
{
    bool changed = false;
    for (int i = 0; fd >= 0 && i < MESSAGES_AT_ONCE; i++) {
        char message[128]; /* "ACTION@PATH", and more that is cut off */
        ssize_t size = recv(fd, message, sizeof message - 1, 0);
        if (size < 0 && errno != ENOBUFS)
            break;
        message[size < 0 ? 0 : size] = '\0';
        const char *path = strchr(message, '@');
        changed |= !path || !strncmp(path + 1, folder, strlen(folder));
    }
    return changed;
}
