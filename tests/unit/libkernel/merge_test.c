/* Rings, decoding and the merge, on rings that the test writes itself. */
#include "libkernel/perf/merge.h"

#include <errno.h>

#include "tests/unit/unit.h"

enum {
    RINGS = 5,
    RING_SIZE = 512
};

struct fake_ring {
    struct perf_event_mmap_page control;
    uint64_t data[RING_SIZE / 8], joined[RING_SIZE / 8];
    struct op_ring_reader reader;
};

struct bench {
    struct fake_ring rings[RINGS];
    struct op_ring_reader *readers[RINGS];
    struct op_ring_merge_entry heap[2 * RINGS];
    struct op_ring_merge merge;
    uint64_t last_time, lost;
};

static const struct perf_event_attr plain = {
    .sample_type = PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME,
    .sample_period = 1000,
    .sample_id_all = 1,
};

static uint64_t header_word(uint32_t type, uint16_t misc, size_t size)
{
    struct perf_event_header header = {type, misc, (uint16_t)size};
    uint64_t word;
    memcpy(&word, &header, sizeof word);
    return word;
}

static uint64_t pair(uint32_t first, uint32_t second)
{
    uint64_t word;
    memcpy(&word, (uint32_t[]){first, second}, sizeof word);
    return word;
}

static void set_up(struct bench *bench)
{
    memset(bench, 0, sizeof *bench);
    for (uint32_t i = 0; i < RINGS; i++) {
        struct fake_ring *ring = &bench->rings[i];
        ring->reader.ring = (struct op_ring){.control = &ring->control,
                                             .data = (uint8_t *)ring->data,
                                             .size = RING_SIZE,
                                             .joined = (uint8_t *)ring->joined};
        ring->reader.holds_samples = true;
        op_decoder_init(&ring->reader.decoder, &plain, 0);
        ring->reader.decoder.cpu = i;
        bench->readers[i] = &ring->reader;
    }
    bench->merge.readers.items = bench->readers;
    bench->merge.readers.count = RINGS;
    bench->merge.heap.items = bench->heap;
}

static bool put(struct fake_ring *ring, const uint64_t *words, size_t size)
{
    if (ring->control.data_head + size - ring->control.data_tail >= RING_SIZE)
        return false;
    for (size_t i = 0; i < size / 8; i++, ring->control.data_head += 8)
        ring->data[ring->control.data_head % RING_SIZE / 8] = words[i];
    return true;
}

/* Padding varies the size, so that records wrap at every offset. */
static bool put_sample(struct fake_ring *ring, uint64_t time, size_t padding)
{
    size_t size = 32 + 8 * padding;
    uint64_t words[8] = {header_word(PERF_RECORD_SAMPLE, PERF_RECORD_MISC_USER, size), time * 3,
                         pair(ring->reader.decoder.cpu, 9), time};
    return put(ring, words, size);
}

static void check_record(void *context, const struct op_record *record)
{
    struct bench *bench = context;
    if (record->type == OP_RECORD_LOST) {
        bench->lost += record->lost.samples ? record->lost.count : 1000 * record->lost.count;
        return;
    }
    assert_int_equal(record->time, bench->last_time + 1);
    assert_int_equal(record->sample.ip, record->time * 3);
    assert_int_equal(record->sample.weight, 1000);
    assert_int_equal(record->pid, record->cpu);
    bench->last_time = record->time;
}

static void records_come_in_time_order_across_wraps_and_horizons(void **state)
{
    (void)state;
    struct bench bench;
    uint64_t seed = 1, time = 0;
    set_up(&bench);
    for (int round = 0; round < 5000; round++) {
        while (
            put_sample(&bench.rings[test_random(&seed) % RINGS], time + 1, test_random(&seed) % 4))
            time++;
        uint64_t horizon = bench.last_time + test_random(&seed) % (time - bench.last_time + 1);
        op_ring_merge_drain(&bench.merge, horizon, check_record, &bench);
        assert_int_equal(bench.last_time, horizon);
    }
    assert_true(time > 20000);
}

/* In the next test each time has one record, and a sample's fields follow from its time. */
struct grouping {
    bool has_come[1 << 16];
    uint64_t all_before; /* every record before this time has come */
    uint64_t slice_end, last_change, grouped;
};

static uint32_t thread_at(uint64_t time)
{
    return 1 + time / 20 % 2;
}

static void check_member(struct grouping *seen, const struct op_record *first,
                         struct op_grouped_sample sample)
{
    assert_false(seen->has_come[sample.time]);
    assert_true(sample.time > seen->last_change && sample.time < seen->slice_end);
    assert_int_equal(first->tid, thread_at(sample.time));
    assert_int_equal(first->sample.cgroup, sample.time / 70);
    assert_true(sample.ip == sample.time * 3 && sample.weight == sample.time + 5);
    assert_int_equal(sample.in_kernel, sample.time % 2);
    assert_int_equal(sample.chain_length, sample.time % 3);
    assert_true(!sample.chain_length || sample.chain[sample.chain_length - 1] == sample.time * 7);
    seen->has_come[sample.time] = true;
}

static void check_group(void *context, const struct op_record *record)
{
    struct grouping *seen = context;
    while (seen->has_come[seen->all_before])
        seen->all_before++;
    assert_int_equal(record->time, seen->all_before);
    if (record->time >= seen->slice_end)
        seen->slice_end = record->time + 45;
    if (record->type != OP_RECORD_SAMPLE) {
        assert_false(seen->has_come[record->time + 1]);
        seen->has_come[seen->last_change = record->time] = true;
        return;
    }
    const struct op_sample *sample = &record->sample;
    check_member(seen, record,
                 (struct op_grouped_sample){record->time, sample->ip, sample->weight, sample->chain,
                                            sample->chain_length, sample->in_kernel});
    for (size_t i = 0; sample->group && i < sample->group->count; i++, seen->grouped++)
        check_member(seen, record, sample->group->samples[i]);
}

static bool put_at(struct bench *bench, size_t ring, uint64_t time)
{
    uint64_t ids = pair(9, thread_at(time)), length = time % 3, size = 56 + 8 * length;
    uint16_t mode = time % 2 ? PERF_RECORD_MISC_KERNEL : PERF_RECORD_MISC_USER;
    uint64_t sample[] = {header_word(PERF_RECORD_SAMPLE, mode, size),
                         time * 3,
                         ids,
                         time,
                         time + 5,
                         length,
                         time * 7,
                         time * 7,
                         0};
    sample[6 + length] = time / 70;
    const uint64_t throttling[] = {header_word(PERF_RECORD_THROTTLE, 0, 24), ids, time};
    return ring ? put(&bench->rings[ring], sample, size)
                : put(bench->rings, throttling, sizeof throttling);
}

static void a_group_is_one_threads_and_passes_no_change_and_no_end_of_a_slice(void **state)
{
    (void)state;
    struct bench bench;
    struct grouping *seen = calloc(1, sizeof *seen);
    assert_non_null(seen);
    struct perf_event_attr attr = plain;
    attr.sample_type |= PERF_SAMPLE_PERIOD | PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_CGROUP;
    set_up(&bench);
    for (size_t i = 1; i < RINGS; i++) {
        op_decoder_init(&bench.readers[i]->decoder, &attr, 0);
        bench.readers[i]->may_group = true;
    }
    bench.merge.group_before = &seen->slice_end;
    uint64_t seed = 1, time = 0, horizon = 0;
    for (seen->all_before = 1; time < 60000;) {
        while (put_at(&bench, test_random(&seed) % 12 ? 1 + test_random(&seed) % (RINGS - 1) : 0,
                      time + 1))
            time++;
        horizon += test_random(&seed) % (time - horizon + 1);
        op_ring_merge_drain(&bench.merge, horizon, check_group, seen);
        for (uint64_t i = seen->all_before; i <= time; i++)
            assert_int_equal(seen->has_come[i], i <= horizon);
    }
    assert_true(seen->grouped > 5000);
    free(seen);
}

static void a_loss_says_what_was_lost_and_a_waiting_change_is_told(void **state)
{
    (void)state;
    struct bench bench;
    set_up(&bench);
    const uint64_t loss[] = {header_word(PERF_RECORD_LOST, 0, 40), 77, 5, pair(1, 1), 10};
    bench.rings[1].reader.holds_samples = false;
    assert_true(put(&bench.rings[0], loss, sizeof loss) && put(&bench.rings[1], loss, sizeof loss));
    assert_true(op_ring_merge_drain(&bench.merge, 9, check_record, &bench));
    assert_false(op_ring_merge_drain(&bench.merge, 10, check_record, &bench));
    assert_int_equal(bench.lost, 5005);
}

static void a_record_of_size_zero_does_not_hang(void **state)
{
    (void)state;
    struct bench bench;
    set_up(&bench);
    assert_true(put(&bench.rings[0], (uint64_t[]){0}, 8));
    op_ring_merge_drain(&bench.merge, UINT64_MAX, check_record, &bench);
    assert_true(put_sample(&bench.rings[0], 1, 0));
    op_ring_merge_drain(&bench.merge, UINT64_MAX, check_record, &bench);
    assert_int_equal(bench.last_time, 1);
}

/* Decodes a copy of exactly `size` bytes, so that a sanitizer sees any read past it. */
static int decode_cut(const struct op_decoder *decoder, const uint64_t *words, size_t size)
{
    struct perf_event_header *header = malloc(size);
    struct op_record record;
    assert_non_null(header);
    memcpy(header, words, size);
    header->size = (uint16_t)size;
    op_decode_time(decoder, header);
    op_decode_id(decoder, header);
    int status = op_decode(decoder, header, &record);
    free(header);
    return status;
}

static void a_sample_with_every_field_is_decoded_and_a_cut_one_refused(void **state)
{
    (void)state;
    const struct perf_event_attr attr = {
        .sample_type = ((PERF_SAMPLE_STACK_USER << 1) - 1) | PERF_SAMPLE_IDENTIFIER,
        .read_format = PERF_FORMAT_GROUP | PERF_FORMAT_ID | PERF_FORMAT_TOTAL_TIME_ENABLED,
        .sample_regs_user = 0x180,
    };
    /* clang-format off */
    uint64_t words[] = {
        0, 55, 0xabc, pair(7, 8), 1234, 0, 55, 0, pair(3, 0), 4000, /* up to the period */
        2, 0, 0, 0, 0, 0,                                           /* counts */
        2, 0x10, 0x20,                                              /* chain */
        pair(4, 0),                                                 /* raw */
        1, 0, 0, 0,                                                 /* branches */
        PERF_SAMPLE_REGS_ABI_64, 0x70, 0x80,
        16, 0x5a, 0, 8,                                             /* stack */
    };
    /* clang-format on */
    words[0] = header_word(PERF_RECORD_SAMPLE, PERF_RECORD_MISC_KERNEL, sizeof words);
    const struct perf_event_header *header = (const void *)words;
    struct op_decoder decoder;
    struct op_record record;
    op_decoder_init(&decoder, &attr, 2);
    assert_int_equal(op_decode(&decoder, header, &record), 1);
    const struct op_sample *sample = &record.sample;
    assert_true(record.pid == 7 && record.tid == 8 && record.cpu == 3 && record.time == 1234);
    assert_true(sample->ip == 0xabc && sample->weight == 4000 && sample->event == 2);
    assert_true(sample->in_kernel && sample->chain_length == 2 && sample->chain[1] == 0x20);
    assert_true(sample->registers[1] == 0x80 && sample->stack_size == 8);
    assert_ptr_equal(sample->stack, &words[OP_COUNT_OF(words) - 3]);
    assert_true(op_decode_time(&decoder, header) == 1234 && op_decode_id(&decoder, header) == 55);
    for (size_t size = 8; size < sizeof words; size++)
        assert_int_equal(decode_cut(&decoder, words, size), -EBADMSG);
}

static void a_build_id_takes_the_place_of_the_inode(void **state)
{
    (void)state;
    uint64_t words[] = {0, pair(7, 8), 0x1000, 0x2000, 0x30, 0, 44, 0, 0, 0, pair(1, 1), 99};
    memcpy(&words[5], (uint8_t[8]){20}, 8);
    memcpy(&words[9], "/bin/sh", 8);
    struct op_decoder decoder;
    struct op_record record;
    op_decoder_init(&decoder, &plain, 0);
    for (uint16_t misc = 0; misc <= 1 << 14; misc += 1 << 14) {
        words[0] = header_word(PERF_RECORD_MMAP2, misc, sizeof words);
        assert_int_equal(op_decode(&decoder, (const void *)words, &record), 1);
        assert_true(record.pid == 7 && record.time == 99 && record.mmap.end == 0x3000);
        assert_string_equal(record.mmap.path, "/bin/sh");
        assert_int_equal(record.mmap.inode, misc ? 0 : 44);
        assert_int_equal(record.mmap.build_id_size, misc ? 20 : 0);
    }
    for (size_t size = 8; size < sizeof words; size++)
        assert_int_equal(decode_cut(&decoder, words, size), -EBADMSG);
    words[0] = header_word(PERF_RECORD_MMAP2, PERF_RECORD_MISC_MMAP_DATA, sizeof words);
    assert_int_equal(op_decode(&decoder, (const void *)words, &record), 0);
}

static void stale_bytes_after_the_trailer_of_a_kernel_symbol_are_ignored(void **state)
{
    (void)state;
    struct {
        struct perf_event_header header;
        uint64_t words[8];
    } symbol = {{.type = PERF_RECORD_KSYMBOL}, {0x1000, 0x20, 0, 0, pair(7, 8), 99, ~0U, ~0U}},
      bpf_event = {{.type = PERF_RECORD_BPF_EVENT}, {1, 2, pair(7, 8), 99, ~0U, ~0U}};
    memcpy(&symbol.words[2], "bpf_prog", 9);
    struct op_decoder decoder;
    struct op_record record;
    op_decoder_init(&decoder, &plain, 0);
    for (uint16_t stale = 0; stale <= 16; stale += 8) {
        symbol.header.size = 56 + stale;
        assert_int_equal(op_decode(&decoder, &symbol.header, &record), 1);
        assert_true(record.tid == 8 && record.time == 99 && record.ksymbol.end == 0x1020);
        assert_string_equal(record.ksymbol.name, "bpf_prog");
        assert_int_equal(op_decode_time(&decoder, &symbol.header), 99);
        bpf_event.header.size = 40 + stale;
        assert_int_equal(op_decode_time(&decoder, &bpf_event.header), 99);
    }
    for (size_t size = 8; size < 48; size += 8)
        assert_int_equal(decode_cut(&decoder, (const void *)&symbol, size), -EBADMSG);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(records_come_in_time_order_across_wraps_and_horizons),
        cmocka_unit_test(a_group_is_one_threads_and_passes_no_change_and_no_end_of_a_slice),
        cmocka_unit_test(a_loss_says_what_was_lost_and_a_waiting_change_is_told),
        cmocka_unit_test(a_record_of_size_zero_does_not_hang),
        cmocka_unit_test(a_sample_with_every_field_is_decoded_and_a_cut_one_refused),
        cmocka_unit_test(a_build_id_takes_the_place_of_the_inode),
        cmocka_unit_test(stale_bytes_after_the_trailer_of_a_kernel_symbol_are_ignored),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
