#include "libkernel/perf/decode.h"

#include <errno.h>
#include <sys/mman.h>

#include "libkernel/perf/abi.h"
#include "libkernel/perf/ring.h"
#include "libutil/array.h"

#define PLAIN_SAMPLE (PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME)
#define PLAIN_EXTRAS                                                                               \
    (PERF_SAMPLE_ID | PERF_SAMPLE_PERIOD | PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_CGROUP)

static uint8_t bytes_of(uint64_t sample_type, uint64_t fields)
{
    return (uint8_t)(8 * __builtin_popcountll(sample_type & fields));
}

void op_decoder_init(struct op_decoder *decoder, const struct perf_event_attr *attr, uint32_t event)
{
    uint64_t type = attr->sample_type;
    *decoder = (struct op_decoder){
        .sample_type = type,
        .read_format = attr->read_format,
        .branch_sample_type = attr->branch_sample_type,
        .register_mask = attr->sample_regs_user,
        .interrupt_register_mask = attr->sample_regs_intr,
        .period = attr->freq || !attr->sample_period ? 1 : attr->sample_period,
        .event = event,
    };
    if ((type & ~(uint64_t)PLAIN_EXTRAS) == PLAIN_SAMPLE)
        decoder->plain_size = 8 + bytes_of(type, type);
    if (type & PERF_SAMPLE_TIME)
        decoder->sample_time = bytes_of(type, PERF_SAMPLE_IDENTIFIER | PLAIN_SAMPLE);
    if (type & PERF_SAMPLE_IDENTIFIER)
        decoder->sample_id = 8;
    else if (type & PERF_SAMPLE_ID)
        decoder->sample_id = bytes_of(type, PLAIN_SAMPLE | PERF_SAMPLE_ADDR | PERF_SAMPLE_ID);
    if (!attr->sample_id_all)
        return;

    uint64_t from_id =
        PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU | PERF_SAMPLE_IDENTIFIER;
    decoder->trailer_size = bytes_of(type, PERF_SAMPLE_TID | PERF_SAMPLE_TIME | from_id);
    if (type & PERF_SAMPLE_TIME)
        decoder->trailer_time = bytes_of(type, PERF_SAMPLE_TIME | from_id);
    if (type & PERF_SAMPLE_IDENTIFIER)
        decoder->trailer_id = 8;
    else if (type & PERF_SAMPLE_ID)
        decoder->trailer_id = bytes_of(type, from_id);
}

static const uint64_t *take_words(struct op_cursor *in, uint64_t count)
{
    return op_cursor_bytes(in, OP_MIN(count, UINT32_MAX) * 8);
}

static struct op_cursor take_counts(struct op_cursor *in, uint64_t format)
{
    struct op_cursor ahead = *in;
    bool is_group = format & PERF_FORMAT_GROUP;
    uint64_t members = is_group ? op_cursor_u64(&ahead) : 1;
    uint64_t shared = 8 * is_group + bytes_of(format, PERF_FORMAT_TOTAL_TIME_ENABLED |
                                                          PERF_FORMAT_TOTAL_TIME_RUNNING);
    uint64_t each = 8 + bytes_of(format, PERF_FORMAT_ID | OP_PERF_FORMAT_LOST);
    return op_cursor_take(in, shared + OP_MIN(members, UINT32_MAX) * each);
}

static struct op_cursor take_branches(struct op_cursor *in, uint64_t type)
{
    uint64_t count = op_cursor_u64(in);
    if (type & OP_PERF_BRANCH_HW_INDEX)
        op_cursor_u64(in);
    struct op_cursor branches = op_cursor_take(in, OP_MIN(count, UINT32_MAX) * 24);
    take_words(in, type & OP_PERF_BRANCH_COUNTERS ? count : 0);
    return branches;
}

static void take_stack(const struct op_decoder *decoder, struct op_cursor *in,
                       struct op_sample *sample, struct op_sample_extras *extras)
{
    uint64_t type = decoder->sample_type;
    extras->counts = extras->raw = extras->branches = op_cursor_over(NULL, 0);
    if (type & PERF_SAMPLE_READ)
        extras->counts = take_counts(in, decoder->read_format);
    if (type & PERF_SAMPLE_CALLCHAIN) {
        uint64_t length = op_cursor_u64(in);
        sample->chain = take_words(in, length);
        sample->chain_length = (uint32_t)length;
    }
    if (type & PERF_SAMPLE_RAW)
        extras->raw = op_cursor_take(in, op_cursor_u32(in));
    if (type & PERF_SAMPLE_BRANCH_STACK)
        extras->branches = take_branches(in, decoder->branch_sample_type);
    if (type & PERF_SAMPLE_REGS_USER && (sample->register_abi = (uint32_t)op_cursor_u64(in))) {
        sample->register_mask = decoder->register_mask;
        sample->registers = take_words(in, (uint64_t)__builtin_popcountll(decoder->register_mask));
        if ((uintptr_t)sample->registers % 8)
            op_cursor_fail(in);
    }
    uint64_t room = type & PERF_SAMPLE_STACK_USER ? op_cursor_u64(in) : 0;
    if (room) {
        sample->stack = op_cursor_bytes(in, room);
        uint64_t copied = op_cursor_u64(in);
        sample->stack_size = (uint32_t)OP_MIN(copied, room);
    }
}

/* The fields between a sample's stack and its cgroup occur only in files that perf recorded. */
static uint64_t take_cgroup(const struct op_decoder *decoder, struct op_cursor *in)
{
    uint64_t type = decoder->sample_type;
    op_cursor_bytes(in, bytes_of(type, PERF_SAMPLE_WEIGHT | OP_PERF_SAMPLE_WEIGHT_STRUCT |
                                           PERF_SAMPLE_DATA_SRC | PERF_SAMPLE_TRANSACTION));
    if (type & PERF_SAMPLE_REGS_INTR && op_cursor_u64(in))
        take_words(in, (uint64_t)__builtin_popcountll(decoder->interrupt_register_mask));
    op_cursor_bytes(in, bytes_of(type, PERF_SAMPLE_PHYS_ADDR));
    return op_cursor_u64(in);
}

static void take_task(struct op_cursor *in, struct op_record *record)
{
    record->pid = op_cursor_u32(in);
    record->tid = op_cursor_u32(in);
}

static void take_cpu(struct op_cursor *in, struct op_record *record)
{
    record->cpu = op_cursor_u32(in);
    op_cursor_u32(in);
}

static struct op_cursor body_of(const struct perf_event_header *header)
{
    struct op_cursor in = op_cursor_over(header, header->size);
    in.swap = __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__;
    op_cursor_bytes(&in, sizeof *header);
    return in;
}

__attribute__((noinline)) int op_decode_sample(const struct op_decoder *decoder,
                                               const struct perf_event_header *header,
                                               struct op_record *record,
                                               struct op_sample_extras *extras)
{
    uint64_t type = decoder->sample_type;
    struct op_cursor in = body_of(header);
    struct op_sample *sample = &record->sample;
    unsigned mode = header->misc & PERF_RECORD_MISC_CPUMODE_MASK;
    record->type = OP_RECORD_SAMPLE;
    record->pid = record->tid = 0;
    record->cpu = decoder->cpu;
    *sample = (struct op_sample){.weight = decoder->period,
                                 .event = decoder->event,
                                 .in_kernel = mode != PERF_RECORD_MISC_USER};
    if (type & PERF_SAMPLE_IDENTIFIER)
        op_cursor_u64(&in);
    if (type & PERF_SAMPLE_IP)
        sample->ip = op_cursor_u64(&in);
    if (mode > PERF_RECORD_MISC_USER)
        sample->ip = 0; /* a guest's or hypervisor's address must not get one of our names */
    if (type & PERF_SAMPLE_TID)
        take_task(&in, record);
    record->time = type & PERF_SAMPLE_TIME ? op_cursor_u64(&in) : 0;
    if (type & PERF_SAMPLE_ADDR)
        op_cursor_u64(&in);
    if (type & PERF_SAMPLE_ID)
        op_cursor_u64(&in);
    if (type & PERF_SAMPLE_STREAM_ID)
        op_cursor_u64(&in);
    if (type & PERF_SAMPLE_CPU)
        take_cpu(&in, record);
    if (type & PERF_SAMPLE_PERIOD)
        sample->weight = op_cursor_u64(&in);
    take_stack(decoder, &in, sample, extras);
    if (type & PERF_SAMPLE_CGROUP)
        sample->cgroup = take_cgroup(decoder, &in);
    return in.failed ? -EBADMSG : 1;
}

static void take_trailer(uint64_t type, struct op_cursor *in, struct op_record *record)
{
    if (type & PERF_SAMPLE_TID)
        take_task(in, record);
    if (type & PERF_SAMPLE_TIME)
        record->time = op_cursor_u64(in);
    op_cursor_bytes(in, bytes_of(type, PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID));
    if (type & PERF_SAMPLE_CPU)
        take_cpu(in, record);
}

static void take_file_identity(struct op_cursor *in, uint16_t misc, struct op_mmap *mapping)
{
    if (misc & OP_PERF_MISC_MMAP_BUILD_ID) {
        uint8_t size = op_cursor_u8(in);
        op_cursor_bytes(in, 3);
        mapping->build_id = op_cursor_bytes(in, 20);
        mapping->build_id_size = OP_MIN(size, 20);
        return;
    }
    mapping->major = op_cursor_u32(in);
    mapping->minor = op_cursor_u32(in);
    mapping->inode = op_cursor_u64(in);
    mapping->generation = op_cursor_u64(in);
}

static bool take_mapping(struct op_cursor *in, const struct perf_event_header *header,
                         struct op_record *record)
{
    struct op_mmap *mapping = &record->mmap;
    record->type = OP_RECORD_MMAP;
    take_task(in, record);
    mapping->start = op_cursor_u64(in);
    if (__builtin_add_overflow(mapping->start, op_cursor_u64(in), &mapping->end))
        mapping->end = UINT64_MAX;
    mapping->offset = op_cursor_u64(in);
    if (header->type == PERF_RECORD_MMAP2) {
        take_file_identity(in, header->misc, mapping);
        mapping->is_writable = op_cursor_u32(in) & PROT_WRITE;
        mapping->is_shared = op_cursor_u32(in) & MAP_SHARED;
    }
    mapping->path = op_cursor_string(in);
    return !(header->misc & PERF_RECORD_MISC_MMAP_DATA) && mapping->start < mapping->end;
}

static void take_fork_or_exit(struct op_cursor *in, struct op_record *record)
{
    record->pid = op_cursor_u32(in);
    record->fork.parent_pid = op_cursor_u32(in);
    record->tid = op_cursor_u32(in);
    record->fork.parent_tid = op_cursor_u32(in);
    uint64_t time = op_cursor_u64(in);
    if (!record->time)
        record->time = time;
}

static void take_ksymbol(struct op_cursor *in, struct op_record *record)
{
    record->type = OP_RECORD_KSYMBOL;
    record->ksymbol.start = op_cursor_u64(in);
    record->ksymbol.end = record->ksymbol.start + op_cursor_u32(in);
    record->ksymbol.bpf = op_cursor_u16(in) == PERF_RECORD_KSYMBOL_TYPE_BPF;
    record->ksymbol.unload = op_cursor_u16(in) & PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER;
    record->ksymbol.name = op_cursor_string(in);
}

/*
 * When several events on the machine ask for kernel symbols or BPF events, the kernel adds the size
 * of each one's trailer to the record's. All but the first then get stale bytes of their ring after
 * the trailer. Taken for a time, those would misdate a name, or hold up the ring for ever.
 */
size_t op_decode_trailer_end(const struct op_decoder *decoder,
                             const struct perf_event_header *header)
{
    if (header->type != PERF_RECORD_KSYMBOL && header->type != PERF_RECORD_BPF_EVENT)
        return header->size;
    struct op_cursor in = body_of(header);
    take_words(&in, 2); /* the fixed fields of either record */
    if (header->type == PERF_RECORD_KSYMBOL) {
        op_cursor_string(&in);
        op_cursor_bytes(&in, op_cursor_left(&in) % 8); /* the name is padded to whole words */
    }
    op_cursor_bytes(&in, decoder->trailer_size);
    return in.failed ? header->size : header->size - op_cursor_left(&in);
}

static __attribute__((noinline)) int decode_other(const struct op_decoder *decoder,
                                                  const struct perf_event_header *header,
                                                  struct op_record *record)
{
    struct op_cursor trailer = body_of(header);
    /* If the record is shorter than a trailer, the size wraps around and the cursor fails. */
    size_t body_end = op_decode_trailer_end(decoder, header) - decoder->trailer_size;
    struct op_cursor in = op_cursor_take(&trailer, body_end - sizeof *header);
    memset(record, 0, sizeof *record);
    record->cpu = decoder->cpu;
    if (decoder->trailer_size)
        take_trailer(decoder->sample_type, &trailer, record);

    bool wanted = true;
    switch (header->type) {
    case PERF_RECORD_MMAP:
    case PERF_RECORD_MMAP2:
        wanted = take_mapping(&in, header, record);
        break;
    case PERF_RECORD_COMM:
        record->type = OP_RECORD_COMM;
        take_task(&in, record);
        record->comm.name = op_cursor_string(&in);
        record->comm.exec = header->misc & PERF_RECORD_MISC_COMM_EXEC;
        break;
    case PERF_RECORD_FORK:
    case PERF_RECORD_EXIT:
        record->type = header->type == PERF_RECORD_FORK ? OP_RECORD_FORK : OP_RECORD_EXIT;
        take_fork_or_exit(&in, record);
        break;
    case PERF_RECORD_LOST:
    case PERF_RECORD_LOST_SAMPLES:
        if (header->type == PERF_RECORD_LOST)
            op_cursor_u64(&in); /* the event */
        record->type = OP_RECORD_LOST;
        record->lost.count = op_cursor_u64(&in);
        record->lost.samples = true;
        break;
    case PERF_RECORD_THROTTLE:
        record->type = OP_RECORD_THROTTLE;
        break;
    case PERF_RECORD_SWITCH:
        record->type = OP_RECORD_SWITCH;
        record->context_switch.is_out = header->misc & PERF_RECORD_MISC_SWITCH_OUT;
        record->context_switch.is_preemption = header->misc & PERF_RECORD_MISC_SWITCH_OUT_PREEMPT;
        wanted = decoder->wants_switches;
        break;
    case PERF_RECORD_KSYMBOL:
        take_ksymbol(&in, record);
        wanted = record->ksymbol.start < record->ksymbol.end;
        break;
    case PERF_RECORD_CGROUP:
        record->type = OP_RECORD_CGROUP;
        record->pid = record->tid = 0; /* whoever created the cgroup is of no interest */
        record->cgroup.id = op_cursor_u64(&in);
        record->cgroup.path = op_cursor_string(&in);
        break;
    default:
        return 0;
    }
    return in.failed ? -EBADMSG : wanted;
}

/* A sample without a copy of the stack. Reading it through this struct is twice as fast as field by
 * field. */
struct plain_sample {
    struct perf_event_header header;
    uint64_t ip;
    uint32_t pid, tid;
    uint64_t time;
    uint64_t extra[]; /* an event id, a period, a chain and a cgroup, where the event has them */
};

/* Where those lie. It is a value, so that a loop can keep it in registers. */
struct plain_layout {
    size_t size;
    bool has_id, has_period, has_chain, has_cgroup;
    uint64_t period;
};

static inline struct plain_layout layout_of(const struct op_decoder *decoder)
{
    uint64_t type = decoder->sample_type;
    return (struct plain_layout){decoder->plain_size,       type & PERF_SAMPLE_ID,
                                 type & PERF_SAMPLE_PERIOD, type & PERF_SAMPLE_CALLCHAIN,
                                 type & PERF_SAMPLE_CGROUP, decoder->period};
}

/* Returns false unless the record is such a sample, of this machine's kernel or user code. */
static inline bool take_plain(struct plain_layout layout, const struct plain_sample *plain,
                              struct op_grouped_sample *sample)
{
    unsigned mode = plain->header.misc & PERF_RECORD_MISC_CPUMODE_MASK;
    if (plain->header.type != PERF_RECORD_SAMPLE || plain->header.size < layout.size ||
        mode > PERF_RECORD_MISC_USER)
        return false;
    const uint64_t *period = plain->extra + layout.has_id, *chain = period + layout.has_period;
    uint64_t length = layout.has_chain ? *chain : 0;
    *sample = (struct op_grouped_sample){.time = plain->time,
                                         .ip = plain->ip,
                                         .weight = layout.has_period ? *period : layout.period,
                                         .chain = layout.has_chain ? chain + 1 : NULL,
                                         .chain_length = (uint32_t)length,
                                         .in_kernel = mode != PERF_RECORD_MISC_USER};
    return length <= UINT16_MAX && plain->header.size == layout.size + 8 * length;
}

static inline uint64_t cgroup_of(struct plain_layout layout, const struct plain_sample *plain)
{
    return layout.has_cgroup ? plain->extra[(plain->header.size - sizeof *plain) / 8 - 1] : 0;
}

int op_decode(const struct op_decoder *decoder, const struct perf_event_header *header,
              struct op_record *record)
{
    if (header->type != PERF_RECORD_SAMPLE)
        return decode_other(decoder, header, record);
    const struct plain_sample *plain = (const void *)header;
    struct plain_layout layout = layout_of(decoder);
    struct op_grouped_sample taken;
    struct op_sample_extras unused;
    if (!layout.size || !take_plain(layout, plain, &taken))
        return op_decode_sample(decoder, header, record, &unused);

    record->type = OP_RECORD_SAMPLE;
    record->pid = plain->pid;
    record->tid = plain->tid;
    record->cpu = decoder->cpu;
    record->time = taken.time;
    record->sample = (struct op_sample){.ip = taken.ip,
                                        .weight = taken.weight,
                                        .cgroup = cgroup_of(layout, plain),
                                        .event = decoder->event,
                                        .in_kernel = taken.in_kernel,
                                        .chain = taken.chain,
                                        .chain_length = taken.chain_length};
    return 1;
}

/* A record of our BPF program has its size and its mark where a sample has its period, or else the
 * length of its chain. Together they are too large for either. */
static inline bool may_be_bpf_output(struct plain_layout layout, const struct plain_sample *plain)
{
    return layout.has_period && plain->extra[layout.has_id] > UINT32_MAX;
}

void op_decode_group(const struct op_decoder *decoder, struct op_ring *ring,
                     const struct perf_event_header *first, uint64_t last,
                     struct op_sample_group *group)
{
    const struct plain_layout layout = layout_of(decoder);
    const struct plain_sample *leader = (const void *)first, *plain;
    struct op_grouped_sample *samples = group->samples;
    group->count = 0;
    /* Thread 0 stands for the idle task and for all that are outside our PID namespace. */
    if (!layout.size || !take_plain(layout, leader, samples) || !leader->tid)
        return;
    const uint64_t cgroup = cgroup_of(layout, leader), id = layout.has_id ? leader->extra[0] : 0;
    const uint32_t pid = leader->pid, tid = leader->tid;
    struct op_ring reading = *ring;
    size_t count = 0;
    while (count < OP_GROUP_LIMIT && (plain = (const void *)op_ring_peek_in_place(&reading)) &&
           take_plain(layout, plain, &samples[count]) && plain->time <= last && plain->tid == tid &&
           plain->pid == pid && cgroup_of(layout, plain) == cgroup &&
           (!layout.has_id || plain->extra[0] == id) && !may_be_bpf_output(layout, plain)) {
        op_ring_skip(&reading, &plain->header);
        count++;
    }
    ring->tail = reading.tail;
    group->count = count;
}
