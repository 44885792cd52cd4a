/*
 * The collector's side of the current segment. It ends a slice every second, hands the frames to
 * the writer and the new addresses to the loader, and decides when a new segment begins. All of
 * store/ but the writer belongs to the collector's thread.
 */
#ifndef DAEMON_STORE_STORE_H
#define DAEMON_STORE_STORE_H

#include "daemon/helper/loader.h"
#include "daemon/store/containers.h"
#include "daemon/store/writer.h"
#include "libsession/write/encoder.h"
#include "libutil/range_map.h"

/* All that these point to is borrowed. */
struct op_store_options {
    const struct op_run_info *run;
    const struct op_writer_options *writing;
    struct op_writer *writer;
    struct op_loader *loader;
    bool live;
    int root; /* a descriptor of "/", for the names of containers if the source is live; or -1 */
    bool has_kernel_names, has_vdso_names;
    int64_t wall_offset; /* for a source that is not live */
};

struct op_store {
    struct op_store_options options;
    struct op_encoder *encoder; /* NULL until the next segment, if memory has run out */
    uint32_t segment;           /* rises with every new one */
    int64_t wall_offset;
    uint64_t start, segment_start, slice_start, slice_end;
    uint64_t idle_since;   /* where the stored time ends; UINT64_MAX until sampling begins */
    uint64_t sampling_end; /* UINT64_MAX unless sampling has been stopped */
    uint32_t locations;    /* distinct addresses in this segment */
    bool has_blocks;       /* the slice has freed or older blocks, which are no samples */
    bool has_live_heap;    /* idle time is then written at once, since it too has that heap */
    bool ends_early;       /* to keep the encoder's tables small */
    bool has_failed;       /* the encoder has run out of memory */

    struct op_account slice; /* of the current slice */
    struct op_account total; /* of the whole run */

    struct op_names_order order; /* the addresses that still need names */
    struct op_containers containers;
};

/* Returns 0 or -ENOMEM. Free the store in either case; doing so twice is harmless. */
int op_store_start(struct op_store *store, const struct op_store_options *options, uint64_t now);
void op_store_free(struct op_store *store);

/* Tells the store when a live source starts or stops. Only the time between counts as recorded. */
void op_store_set_sampling(struct op_store *store, bool on, uint64_t now);

enum op_slice_ending {
    OP_END_SLICE,
    OP_END_SEGMENT,
    OP_END_RECORDING, /* may wait for the other threads */
};

/* `written` is completed once the slice and its names are on disk. */
void op_store_end_slice(struct op_store *store, uint64_t now, enum op_slice_ending ending,
                        struct op_completion written);
/* These send what has been added since the last sending: as the current slice up to `end`, and as a
 * further slice of an earlier time in this segment. The current slice does not end. */
void op_store_send_slice(struct op_store *store, uint64_t end);
void op_store_send_past_slice(struct op_store *store, uint64_t start, uint64_t end);
/* Returns the first whole second of the wall clock after `time`, which is where slices end. */
uint64_t op_store_second_after(const struct op_store *store, uint64_t time);
/* Returns true if the slice holds so much that it should end before its time. */
bool op_store_is_full(const struct op_store *store);

void op_store_add_counter(struct op_store *store, enum op_counter counter, uint64_t amount);
void op_store_add_event_counter(struct op_store *store, uint32_t event, enum op_counter counter,
                                uint64_t amount);
/* Returns false, and counts the sample as lost, if its stack is 0 or memory runs out. */
bool op_store_add_sample(struct op_store *store, const struct op_encoder_sample *sample);
/* Does the same for all of the samples that op_encoder_samples() takes. No stack may be 0. */
void op_store_add_samples(struct op_store *store, const struct op_encoder_sample *like,
                          const uint32_t *stacks, const uint64_t *weights, size_t count);
/* Call it for each address that is new in the segment. */
void op_store_add_location(struct op_store *store);

#endif
