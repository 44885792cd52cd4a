/* What the path of a cgroup tells of the container or the systemd unit that it belongs to. */
#ifndef LIBUTIL_CONTAINER_H
#define LIBUTIL_CONTAINER_H

#include <stdbool.h>
#include <stdint.h>

enum {
    OP_CONTAINER_ID_LENGTH = 64,
    OP_POD_UID_LENGTH = 36,
    OP_CONTAINER_NAME_SIZE = 400, /* Kubernetes allows 63, 253 and 63 bytes for the three parts */
};

/* A text is empty if the path does not give it. */
struct op_container {
    /* Of the outermost container, since only that one is known to the host, and a container chooses
     * the names of the cgroups inside it. */
    char id[OP_CONTAINER_ID_LENGTH + 1];
    char pod_uid[OP_POD_UID_LENGTH + 1];
    /* The name to show if no file gives one: the id's first 12 digits, the name of an LXC
     * container, or the innermost unit. */
    char name[OP_CONTAINER_NAME_SIZE];
    uint32_t user; /* whose systemd slice it is in, and who may have made it up; or 0 */
};

void op_container_parse(const char *cgroup, struct op_container *container);

#endif
