/* Reads a perf.data file, in file or pipe form, as a stream of the kernel's records. */
#ifndef TOOLS_OPIMPORT_PERF_FILE_H
#define TOOLS_OPIMPORT_PERF_FILE_H

#include <stdio.h>
#include <zstd.h>

#include "libkernel/perf/decode.h"
#include "libutil/buffer.h"
#include "libutil/error.h"
#include "libutil/intern.h"

enum {
    OP_PERF_MAGIC_SIZE = 8,
    /* This is the only one of perf's own records that is passed on. It says that perf has read
     * every ring once more. */
    OP_PERF_ROUND_END = 68,
};

struct op_perf_event {
    struct perf_event_attr attr;
    struct op_decoder decoder;
    const char *name; /* NULL if the file does not say */
};

static inline bool op_perf_event_reads_counters(const struct op_perf_event *event)
{
    return event->attr.sample_type & PERF_SAMPLE_READ && event->attr.read_format & PERF_FORMAT_ID;
}

static inline bool op_perf_event_has_call_branches(const struct op_perf_event *event)
{
    return event->attr.sample_type & PERF_SAMPLE_BRANCH_STACK &&
           event->attr.branch_sample_type & PERF_SAMPLE_BRANCH_CALL_STACK;
}

struct op_perf_build_id {
    uint8_t bytes[20];
    uint8_t size;
};

/* In pipe form the facts arrive among the records, ahead of the first sample. */
struct op_perf_file {
    OP_ARRAY(struct op_perf_event) events;
    const char *host, *kernel_release, *architecture, *cpu_model; /* NULL if unknown */
    uint64_t last_sample_time;                                    /* 0 if unknown */
    int64_t wall_offset;                                          /* 0 if unknown */
    uint64_t offset;                                              /* how far it has been read */
    bool is_cut;
    uint64_t branch_limit; /* how many branches the CPU keeps */
    uint64_t trace_bytes;  /* of hardware traces, which are passed over */
    uint64_t unknown_records;

    /* Private. */
    FILE *stream;
    uint64_t size; /* in file form */
    uint64_t data_end;
    struct op_intern strings;
    struct op_table event_by_id, build_id_by_path;
    ZSTD_DStream *zstd;
    struct op_buffer unpacked;
    size_t unpacked_used;
    uint64_t record[65536 / 8];
};

bool op_perf_file_recognize(const void *head, size_t size);
/* The stream is borrowed, and has been read just past the magic. Close the file in any case. */
int op_perf_file_open(struct op_perf_file *file, FILE *stream, const void *magic,
                      struct op_error *error);
void op_perf_file_close(struct op_perf_file *file);

/* Returns 1 with a record that lasts until the next call, 0 at the end, or a negative errno. */
int op_perf_file_next(struct op_perf_file *file, const struct perf_event_header **record,
                      struct op_error *error);
/* Returns the index of the event that has this id, or SIZE_MAX. */
size_t op_perf_file_event_index(const struct op_perf_file *file, uint64_t id);
/* Returns false if the record does not say which of several events wrote it. */
bool op_perf_file_knows_event(const struct op_perf_file *file,
                              const struct perf_event_header *record);
/* Returns the event that wrote a record, or the first event if the record does not say. */
const struct op_perf_event *op_perf_file_event(const struct op_perf_file *file,
                                               const struct perf_event_header *record);
/* Returns NULL if the file has no build id for this path. */
const struct op_perf_build_id *op_perf_file_build_id(struct op_perf_file *file, const char *path);

#endif
