/* The flags that oprofiled and operf share. A bad value is fatal. */
#ifndef DAEMON_MAIN_FLAGS_H
#define DAEMON_MAIN_FLAGS_H

#include <popt.h>
#include <sys/types.h>

#include "libkernel/perf/sampler.h"
#include "libsession/format/model.h"
#include "libutil/array.h"
#include "libutil/buffer.h"
#include "libutil/intern.h"

/* The values of the popt options. A command's own table may repeat one, with its own letter or
 * help. */
enum op_flag {
    OP_FLAG_SESSION_DIR = 1,
    OP_FLAG_EVENTS,
    OP_FLAG_FREQUENCY,
    OP_FLAG_CALLGRAPH,
    OP_FLAG_STACK_SIZE,
    OP_FLAG_RUNTIMES,
    OP_FLAG_PID,
    OP_FLAG_CGROUP,
    OP_FLAG_DURATION,
    OP_FLAG_INCLUDE_IDLE,
    OP_FLAG_IMAGE,
    OP_FLAG_VMLINUX,
    OP_FLAG_NO_VMLINUX,
    OP_FLAG_KERNEL_RANGE,
    OP_FLAG_LABEL,
    OP_FLAG_MAX_SIZE,
    OP_FLAG_MAX_AGE,
    OP_FLAG_THIN_AFTER,
    OP_FLAG_IPC_GROUP,
    OP_FLAG_READ_GROUP,
    OP_FLAG_RESET_MAPPINGS,
    OP_FLAG_VERBOSE,
    OP_FLAG_IGNORED,
    OP_FLAG_FIRST_OWN
};

enum op_verbosity {
    OP_LOG_PROCESSES = 1,
    OP_LOG_MAPPINGS = 2,
    OP_LOG_MISSES = 4,
    OP_LOG_RANGES = 8
};

struct op_flags {
    const char *session_dir;
    struct op_buffer events;
    uint64_t frequency;
    enum op_callgraph callgraph;
    uint32_t max_depth, stack_size;
    unsigned languages; /* of --runtimes; see libruntime/inspectors.h */
    OP_ARRAY(uint32_t) pids;
    const char *cgroup;
    uint64_t duration; /* 0 for no limit */
    bool include_idle;
    OP_ARRAY(const char *) images;
    const char *vmlinux;
    bool no_vmlinux;
    uint64_t kernel_start, kernel_end;
    OP_ARRAY(struct op_label) labels;
    uint64_t max_size, max_age, thin_after;
    gid_t ipc_group, read_group;
    bool reset_mappings;
    unsigned verbosity;
    struct op_intern strings;
};

extern const struct poptOption op_sampling_options[], op_storage_options[];

void op_flags_init(struct op_flags *flags, const char *session_dir);
void op_flags_free(struct op_flags *flags);
/* `value` is NULL for a flag without one, and may be changed. */
void op_flags_set(struct op_flags *flags, enum op_flag flag, char *value);

/*
 * A copy of the arguments, for popt and then for free(), in which a bare --callgraph has its value:
 * popt would take the next word for it.
 */
const char **op_flags_spell_out(int argc, const char **argv);

#endif
