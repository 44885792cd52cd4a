/* A recorder's options, parts and outcome, which recorder.c and the supervisor share. */
#ifndef DAEMON_MAIN_PARTS_H
#define DAEMON_MAIN_PARTS_H

#include <sys/utsname.h>

#include "daemon/collector.h"
#include "daemon/feeds/batcher.h"
#include "daemon/feeds/pipe/ipc.h"
#include "daemon/feeds/pipe/scope_list.h"
#include "daemon/main/flags.h"
#include "daemon/main/journal.h"

/* The facts about this machine that a recording carries. */
struct op_host {
    struct utsname system;
    char boot_id[40]; /* "" if it is unknown */
    char cpu_model[128];
};

struct op_recorder_options {
    const char *program;
    const struct op_flags *flags;
    pid_t ends_with;        /* a child of ours whose end also ends the run, or 0 */
    bool paused;            /* take no samples until told to */
    bool from_exec;         /* the one pid is a child that waits to exec */
    bool keeps_ended_heaps; /* what a process never freed stays live after its exit */
    bool keep_current;      /* add to the current profile; otherwise it becomes the previous one */
    bool keep_echoing;      /* log to stderr also after the start */
    bool hangup_ends_run;   /* otherwise SIGHUP only reopens the files */
};

struct op_recorder {
    struct op_recorder_options options;
    int root;
    struct op_session_dir dir;
    struct op_journal journal;
    struct op_host machine;
    struct op_event_info *events;
    struct op_bpf_frames *bpf; /* NULL unless call stacks go through interpreters */
    struct op_record_source *source;
    struct op_kernel *kernel;
    struct op_cgroup_path cgroup;
    struct op_collector *collector;
    struct op_jit_follower *follower;
    struct op_ipc *ipc;
    struct op_batcher batcher;  /* the pipe thread's */
    struct op_scope_list scope; /* unused if the whole system is recorded */
    struct op_supervisor *supervisor;
};

struct op_recorder_outcome {
    int signal;         /* the signal that ended the run, or 0 */
    bool from_terminal; /* it came from the terminal, so the command has had it too */
    bool timed_out;     /* --duration ended the run */
    uint64_t samples, counters[OP_COUNTER_COUNT];
    bool has_frequency, has_count; /* some event is sampled at --frequency; some at a COUNT */
    bool has_every_hit;            /* some tracepoint or function has no COUNT */
    bool has_heap;
    bool has_every_switch; /* off-cpu does without BPF */
};

#endif
