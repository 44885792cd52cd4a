/* Finds a container's name in the files that Docker, Podman, containerd and the kubelet leave. */
#ifndef DAEMON_HELPER_CONTAINER_FILES_H
#define DAEMON_HELPER_CONTAINER_FILES_H

#include "daemon/helper/client.h"
#include "libutil/container.h"

/*
 * Sets `name`, which is left empty if no file gives one. `root` is a descriptor of "/". Returns
 * false if a later search may find more, because a runtime writes its files as the container
 * starts. It blocks for as long as a file system does, and it changes the calling thread's
 * credentials.
 */
bool op_container_find_name(int root, struct op_loader_client *parser,
                            const struct op_container *container,
                            char name[static OP_CONTAINER_NAME_SIZE]);

#endif
