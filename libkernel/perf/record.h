/* What the kernel reports, decoded, and the one interface through which a collector gets it. */
#ifndef LIBKERNEL_PERF_RECORD_H
#define LIBKERNEL_PERF_RECORD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "libkernel/bpf/wait_meter.h"
#include "libproc/mapping.h"

enum op_record_type {
    OP_RECORD_SAMPLE,
    OP_RECORD_MMAP, /* executable mappings only */
    OP_RECORD_COMM,
    OP_RECORD_FORK, /* a new process if pid == tid, else a new thread */
    OP_RECORD_EXIT, /* of one thread */
    OP_RECORD_LOST,
    OP_RECORD_THROTTLE,
    OP_RECORD_KSYMBOL,
    OP_RECORD_CGROUP, /* a cgroup was created; a source keeps these for its cgroup_path() */
    OP_RECORD_TIMES,  /* how much of the work since the last such record the samples stand for */
    OP_RECORD_WAIT,   /* a sample of off-cpu, with its `wait` */
    OP_RECORD_SWITCH, /* a thread leaves its CPU or resumes; a source makes waits of these */
};

struct op_sample_group;

struct op_sample {
    uint64_t ip;
    uint64_t weight; /* the period */
    uint64_t cgroup; /* the id of the thread's version 2 cgroup at that moment, or 0 if unknown */
    uint32_t event;  /* index in the source's events */
    bool in_kernel;
    /* The kernel's chain, leaf first, with its PERF_CONTEXT_ markers. */
    const uint64_t *chain;
    uint32_t chain_length;
    /* The user registers, one for each PERF_REG_ bit of the mask, and the stack from SP up. */
    uint32_t register_abi; /* PERF_SAMPLE_REGS_ABI_; NONE if there are none */
    uint64_t register_mask;
    const uint64_t *registers;
    const uint8_t *stack;
    uint32_t stack_size; /* the bytes that were really copied */
    /* What the BPF program recorded of an interpreter: see libruntime/inspect/walk_record.h. */
    uint32_t interpreted_size;
    const void *interpreted;
    struct op_sample_group *group; /* NULL, unless the source has a `group_before` */
};

enum {
    OP_GROUP_LIMIT = 256
};

/* What the samples of a group differ in. They have neither registers nor a copy of the stack. */
struct op_grouped_sample {
    uint64_t time, ip, weight;
    const uint64_t *chain;
    uint32_t chain_length;
    bool in_kernel;
};

/* The later samples that one thread took on one CPU, before any record that is not a sample. */
struct op_sample_group {
    struct op_grouped_sample *samples;
    size_t count;
};

enum op_wait_news {
    OP_WAIT_SAMPLED, /* a short wait has ended, and stands for the sample's weight */
    OP_WAIT_ENDED,   /* a long wait has ended, and stands for its own time */
    OP_WAIT_GOES_ON, /* a long wait has no end yet; OP_WAIT_ENDED or OP_WAIT_UNKNOWN will follow */
    OP_WAIT_UNKNOWN, /* the end of the thread's wait, or with tid 0 of any, may never be told */
};

struct op_wait {
    enum op_wait_news news;
    enum op_wait_cause cause;
    uint64_t start, end;
    uint64_t runnable; /* the last part of it, in which the thread lacked only a CPU */
};

/* Nanoseconds since the event's previous OP_RECORD_TIMES. A pair that was not measured is 0. */
struct op_event_times {
    uint32_t event;
    /* How long the event wanted a hardware counter, and how long it had one. The source has
     * already scaled the weights of its samples to make up for the difference. */
    uint64_t enabled, running;
    /* The CPU time that the chosen processes used, and how much of it the samples stand for. */
    uint64_t cpu_time, cpu_time_sampled;
};

/* Its pointers last only for the call that delivers it. */
struct op_record {
    enum op_record_type type;
    uint32_t pid, tid, cpu;
    uint64_t time;
    union {
        struct {
            struct op_sample sample;
            struct op_wait wait;
        };
        struct {
            bool is_out, is_preemption;
        } context_switch;
        struct op_mmap mmap;
        struct {
            const char *name;
            bool exec;
        } comm;
        struct {
            uint32_t parent_pid, parent_tid;
        } fork;
        struct {
            uint64_t count; /* 0 if it is unknown, as on a CPU that just came online */
            bool samples;   /* false if they were other records, so that /proc must be read again */
            uint32_t event; /* of the samples, where the source knows it */
            uint64_t until; /* none of them is later than this time; 0 if it is unknown */
        } lost;
        struct {
            uint64_t start, end;
            const char *name;
            bool bpf, unload;
        } ksymbol;
        struct {
            uint64_t id;
            const char *path;
        } cgroup;
        struct op_event_times times;
    };
};

typedef void op_record_handler(void *context, const struct op_record *record);

/* Live rings, a recorded file or a test's array. All calls come from one thread. */
struct op_record_source {
    /*
     * Delivers, in time order, every record that is there with a time up to `horizon`. Returns 0,
     * 1 if no record will ever follow, or a negative errno.
     */
    int (*drain)(struct op_record_source *source, uint64_t horizon, op_record_handler *handle,
                 void *context);
    /*
     * Pauses or resumes the samples; other records go on. A thread that is starting just then may
     * follow only with a later drain. Returns 0 or a negative errno.
     */
    int (*set_sampling)(struct op_record_source *source, bool on);
    /*
     * The path of a sample's cgroup, such as "/system.slice/cron.service", or NULL if it cannot be
     * found. It lasts until the next call or record. A record handler may call this, which is NULL
     * in a source whose samples have no cgroup.
     */
    const char *(*cgroup_path)(struct op_record_source *source, uint64_t id);
    /*
     * Delivers OP_RECORD_WAIT for the long waits that were under way at `time`, unless it has done
     * so lately. What it has not found by `deadline` comes with later drains. A record handler may
     * call this, which is NULL in a source that has no waits.
     */
    void (*find_waits)(struct op_record_source *source, uint64_t time, uint64_t deadline,
                       op_record_handler *handle, void *context);
    void (*destroy)(struct op_record_source *source);
    /*
     * Whoever can take groups of samples points this at a time, and may change that in a handler.
     * A group lies wholly before it. Samples of different CPUs are then in order only with respect
     * to that time and to the other records.
     */
    const uint64_t *group_before;
    /* The least time from one drain to the next that `samples_fd` should cause. */
    uint64_t least_interval;
    /* For poll(): the first is ready when a ring of samples is filling, the second when any other
     * record waits. A drain clears both. */
    int samples_fd, changes_fd;
    /* False for a recording: both descriptors are -1, and the records' times are the clock. */
    bool live;
};

#endif
