/* Gives each segment the names of the containers that its threads are in. */
#ifndef DAEMON_STORE_CONTAINERS_H
#define DAEMON_STORE_CONTAINERS_H

#include "daemon/helper/container_finder.h"
#include "libutil/buffer.h"
#include "libutil/table.h"

/* The containers of the system, or those of all other users. */
struct op_container_group {
    struct op_container_finder *finder; /* NULL until the first container is seen */
    struct op_table cgroups;            /* by the hash of the path */
    bool has_work;                      /* some name is still to be asked for or written */
};

/* All zeroes has no containers. */
struct op_containers {
    int root; /* a descriptor of "/", or -1 to look for no names */
    /* Users' files may hang and their cgroups be made up, which must not cost the system's names.
     */
    struct op_container_group system, users;
};

void op_containers_free(struct op_containers *containers);

/* Call it for the cgroup of each thread that is defined in the current segment. */
void op_containers_note(struct op_containers *containers, const char *path);
/*
 * Appends the names that the current segment lacks, as records of libsession/write/names.h. It
 * waits for searches that have taken less than `patience`.
 */
void op_containers_write(struct op_containers *containers, uint64_t patience,
                         struct op_buffer *names);
/* Forgets the cgroups that the last segment did not have. */
void op_containers_begin_segment(struct op_containers *containers);

#endif
