#include "tests/unit/libsession/recording.h"

#include <sys/stat.h>

#include "libsession/format/range_rule.h"
#include "libsession/write/retention.h"
#include "libutil/io.h"
#include "libutil/table.h"

static uint64_t fingerprint(uint64_t second, uint32_t tid, uint32_t cpu, uint32_t event,
                            uint64_t stack)
{
    uint64_t seed = (((second * 100 + tid) * 100 + cpu) * 2 + event) ^ stack << 24;
    return test_random(&seed);
}

static void random_samples_are_read_back_exactly(void **state)
{
    (void)state;
    struct scratch_profile scratch = scratch_create();
    uint64_t seed = 3, by_samples = 0, by_weight = 0;
    for (uint64_t second = 1; second < 12;) {
        struct recording recording = begin(&scratch);
        for (int slice = 0; slice < 4; slice++, second++) {
            for (int i = 0; i < 5000; i++) {
                uint32_t thread = test_random(&seed) % THREADS;
                struct op_encoder_sample one = {.thread = recording.threads[thread],
                                                .cpu = test_random(&seed) % CPUS,
                                                .event = test_random(&seed) % 2};
                one.weight = one.event ? test_random(&seed) % 100000 : 1000;
                one.time = test_random(&seed) % 4
                               ? 0
                               : second * OP_SECOND + test_random(&seed) % OP_SECOND;
                uint64_t path = 0;
                for (uint64_t depth = 1 + test_random(&seed) % 3; depth--;) {
                    uint64_t function = test_random(&seed) % FUNCTIONS;
                    one.stack = push(&recording, one.stack, CODE + 16 * function + 3);
                    path = path * 64 + function + 1;
                }
                assert_int_equal(op_encoder_sample(recording.encoder, &one), 0);
                by_samples += fingerprint(second, 42 + thread, one.cpu, one.event, path);
                by_weight +=
                    fingerprint(second, 42 + thread, one.cpu, one.event, path) * one.weight;
            }
            op_encoder_add_counter(recording.encoder, OP_COUNTER_LOST_RING, 2);
            end_slice(&recording, second);
        }
        finish(&recording);
    }

    struct findings findings = read_profile(scratch.path, 0, 0);
    const struct op_profile *profile = findings.profile;
    for (size_t i = 0; i < findings.counts.count; i++) {
        const struct found_count *found = &findings.counts.items[i];
        uint64_t path = 0, scale = 1;
        for (uint32_t stack = found->count.stack; stack;
             stack = profile->stacks.items[stack].caller, scale *= 64) {
            uint64_t function = strtoull(leaf_of(&findings, stack)->name + 1, NULL, 10);
            assert_int_equal(profile->frames.items[profile->stacks.items[stack].frame].address,
                             0x7000 + 16 * function + 3);
            path += scale * (function + 1);
        }
        uint64_t print =
            fingerprint((found->time - WALL) / OP_SECOND, profile->threads.items[found->thread].tid,
                        found->cpu, !profile->events.items[found->event].period, path);
        by_samples -= print * found->count.samples;
        by_weight -= print * found->count.weight;
    }
    assert_int_equal(findings.samples, 12 * 5000);
    assert_int_equal(by_samples, 0);
    assert_int_equal(by_weight, 0);
    assert_int_equal(op_samples_lost(findings.summary.counters), 24);
    assert_int_equal(profile->symbols.count, FUNCTIONS);
    assert_int_equal(findings.warnings, 0);
    findings_free(&findings);

    findings = read_profile(scratch.path, WALL + 4 * OP_SECOND, WALL + 7 * OP_SECOND);
    assert_int_equal(findings.samples, 3 * 5000);
    assert_int_equal(findings.summary.first_time, WALL + OP_SECOND);
    assert_int_equal(findings.summary.last_time, WALL + 13 * OP_SECOND);
    findings_free(&findings);
    scratch_remove(&scratch);
}

static void a_stack_keeps_its_id_and_an_address_is_new_once(void **state)
{
    (void)state;
    struct op_encoder *encoder = op_encoder_create(&run, WALL);
    for (int i = 0; i < 2; i++)
        op_encoder_mapping(encoder, 1, CODE, JIT, 0);
    struct op_table stacks = {0}, locations = {0};
    uint64_t seed = 5;
    for (uint32_t i = 0, caller = 0; i < 100000; i++) {
        uint32_t mapping = 1 + test_random(&seed) % 2;
        uint64_t address = CODE + test_random(&seed) % (i % 8 ? 2 : 500);
        bool is_new;
        uint32_t id = op_encoder_stack(encoder, caller, mapping, address, &is_new);
        uint64_t key = (uint64_t)caller << 32 | mapping,
                 known = op_table_get(&stacks, key, address);
        assert_int_equal(id, known ? known : stacks.count + 1);
        assert_int_equal(is_new, !op_table_get(&locations, mapping, address));
        assert_int_equal(op_table_put(&stacks, key, address, id), 0);
        assert_int_equal(op_table_put(&locations, mapping, address, 1), 0);
        caller = test_random(&seed) % 4 ? id : 0;
    }
    op_table_free(&stacks);
    op_table_free(&locations);
    op_encoder_destroy(encoder);
}

struct model_op {
    uint64_t time, start, end;
    bool adds, exact;
};

/* The last operation up to the sample; failing that, the next range, unless it is an exact one. */
static int naive_name(const struct model_op *ops, int count, uint64_t address, uint64_t time)
{
    int before = -1, after = -1;
    for (int i = 0; i < count; i++) {
        if (address < ops[i].start || address >= ops[i].end)
            continue;
        if (ops[i].time <= time && (before < 0 || ops[i].time >= ops[before].time))
            before = i;
        if (ops[i].time > time && ops[i].adds && (after < 0 || ops[i].time < ops[after].time))
            after = i;
    }
    return before >= 0 && ops[before].adds ? before : after >= 0 && !ops[after].exact ? after : -1;
}

static void ranges_in_any_order_match_a_naive_model(void **state)
{
    (void)state;
    enum {
        OPS = 150
    };
    for (uint64_t round = 0; round < 20; round++) {
        uint64_t seed = round, expected[OPS + 1] = {0};
        struct model_op ops[OPS];
        for (int i = 0; i < OPS; i++) {
            ops[i].time = OP_SECOND + test_random(&seed) % 100;
            ops[i].start = JIT + test_random(&seed) % JIT_SIZE;
            ops[i].end = ops[i].start + 1 + test_random(&seed) % (1 + round);
            ops[i].adds = test_random(&seed) % 3;
            ops[i].exact = test_random(&seed) % 4 == 0;
        }
        /* The samples are in one segment, and the names only in the next. */
        struct scratch_profile scratch = scratch_create();
        struct recording recording = begin(&scratch);
        for (int i = 0; i < 3000; i++) {
            uint64_t address = JIT + test_random(&seed) % JIT_SIZE,
                     time = OP_SECOND + test_random(&seed) % 100;
            sample(&recording, address, time);
            expected[naive_name(ops, OPS, address, time) + 1]++;
        }
        end_slice(&recording, 1);
        finish(&recording);
        recording = begin(&scratch);
        for (int i = 0; i < OPS; i++) {
            char name[16];
            snprintf(name, sizeof name, "r%d.", i);
            struct op_range_op op = {
                .verb = ops[i].adds ? OP_RANGE_ADD : OP_RANGE_REMOVE,
                .scope = round % 2 ? OP_SCOPE_GLOBAL : OP_SCOPE_PROCESS,
                .time = ops[i].time,
                .start = ops[i].start,
                .end = ops[i].end,
                .label = {.name = name, .flags = ops[i].exact ? OP_RANGE_EXACT : 0}};
            op_encoder_range(recording.encoder, &op, process_key, (uint64_t)i, op.start,
                             op.end - op.start);
        }
        end_slice(&recording, 50);
        finish(&recording);

        struct findings findings = read_profile(scratch.path, WALL, WALL + 2 * OP_SECOND);
        assert_int_equal(samples_in(&findings, 0, "anon (tgid:42 range:0x900000-0x900fff)"),
                         expected[0]);
        for (int i = 0; i < OPS; i++) {
            char name[16];
            snprintf(name, sizeof name, "r%d.", i);
            assert_int_equal(samples_in(&findings, 0, name), expected[i + 1]);
        }
        findings_free(&findings);
        scratch_remove(&scratch);
    }
}

struct live_value {
    struct op_timed_value timed;
    int name; /* -1 for a removal */
};

/* What a recorder knows once every operation has arrived is what the reader says from then on. */
static void live_maps_agree_with_the_reader_in_every_scope(void **state)
{
    (void)state;
    enum {
        OPS = 60
    };
    for (uint64_t round = 0; round < 40; round++) {
        uint64_t seed = round, expected[OPS] = {0};
        struct live_value values[OPS];
        struct op_timed_map maps[3] = {0};
        struct scratch_profile scratch = scratch_create();
        struct recording recording = begin(&scratch);
        bool in_file = round % 2;
        uint64_t base = in_file ? CODE : JIT;
        for (int i = 0; i < OPS; i++) {
            char name[16];
            snprintf(name, sizeof name, "r%d.", i);
            struct op_range_op op = {.verb =
                                         test_random(&seed) % 3 ? OP_RANGE_ADD : OP_RANGE_REMOVE,
                                     .scope = test_random(&seed) % (in_file ? 2 : 3),
                                     .time = test_random(&seed) % (2 * process_key.birth),
                                     .start = base + test_random(&seed) % 256,
                                     .label.name = name};
            op.end = op.start + 1 + test_random(&seed) % (1 + round);
            op_encoder_range(recording.encoder, &op, process_key, (uint64_t)i, op.start,
                             op.end - op.start);
            values[i] = (struct live_value){{{.references = 1}, {op.time, (uint64_t)i}},
                                            op.verb == OP_RANGE_ADD ? i : -1};
            assert_int_equal(op_timed_map_put(&maps[op.scope], op.start, op.end, op.time,
                                              &values[i], NULL, NULL),
                             0);
        }
        for (uint64_t address = base; address < base + 256; address++) {
            struct op_range_entry piece;
            for (int scope = 0; scope < 3; scope++) {
                if (op_range_map_find(&maps[scope].map, address, &piece) &&
                    ((struct live_value *)piece.value)->name < 0)
                    op_range_map_put(&maps[scope].map, piece.start, piece.end, NULL);
            }
            struct op_range_site site = {address, in_file, process_key.birth, 0};
            if (op_timed_maps_find(&site, &maps[OP_SCOPE_PROCESS], &maps[OP_SCOPE_GLOBAL],
                                   &maps[OP_SCOPE_KERNEL], &piece))
                expected[((struct live_value *)piece.value)->name]++;
            sample(&recording, address, OP_SECOND);
        }
        end_slice(&recording, 1);
        finish(&recording);
        struct findings findings = read_profile(scratch.path, 0, 0);
        for (int i = 0; i < OPS; i++) {
            char name[16];
            snprintf(name, sizeof name, "r%d.", i);
            assert_int_equal(samples_in(&findings, 0, name), expected[i]);
        }
        for (int scope = 0; scope < 3; scope++)
            op_range_map_free(&maps[scope].map);
        findings_free(&findings);
        scratch_remove(&scratch);
    }
}

static void name_code(struct recording *recording, const char *name, uint64_t start, uint64_t time,
                      bool repeated)
{
    struct op_range_op op = {
        .repeated = repeated, .time = time, .start = start, .end = start + 16, .label.name = name};
    op_encoder_range(recording->encoder, &op, process_key, time, start, 16);
}

static void repeats_serve_their_own_segment_and_news_serves_earlier_ones(void **state)
{
    (void)state;
    struct scratch_profile scratch = scratch_create();
    struct recording recording;
    for (uint64_t second = 1; second <= 3; second++) {
        recording = begin(&scratch);
        name_code(&recording, "old", JIT, 1, second > 1);
        if (second == 3) {
            name_code(&recording, "late", JIT + 16, 3 * OP_SECOND, false);
            name_code(&recording, "unread", JIT + 32, 2, true);
        }
        for (uint64_t address = JIT; address < JIT + 48; address += 16)
            sample(&recording, address, second * OP_SECOND + 1);
        end_slice(&recording, 2 * second);
        finish(&recording);
    }
    struct findings findings =
        read_profile(scratch.path, WALL + 4 * OP_SECOND + 1, WALL + 5 * OP_SECOND);
    assert_int_equal(samples_in(&findings, 42, "old"), 1);
    assert_int_equal(samples_in(&findings, 42, "late"), 1);
    assert_int_equal(samples_in(&findings, 42, "anon"), 1);
    findings_free(&findings);
    findings = read_profile(scratch.path, 0, 0);
    assert_int_equal(samples_in(&findings, 42, "old"), 3);
    findings_free(&findings);
    scratch_remove(&scratch);
}

struct checksum {
    uint64_t samples, by_samples, by_weight;
};

/* Two of the buckets mix an event that has a period with one that has none. */
static uint32_t bucket_of(void *context, const struct op_profile_group *group)
{
    (void)context;
    return group->cpu < 2 ? 1 + group->cpu : 3 + group->event;
}

static int check_sums(void *context, const struct op_profile_sum *sums, size_t count)
{
    struct checksum *checksum = context;
    for (size_t i = 0; i < count; i++) {
        uint64_t print = fingerprint(0, 0, sums[i].bucket, 0, sums[i].stack);
        checksum->samples += sums[i].samples;
        checksum->by_samples += print * sums[i].samples;
        checksum->by_weight += print * sums[i].weight;
    }
    return 0;
}

static int check_group(void *context, const struct op_profile_group *group)
{
    for (size_t i = 0; i < group->count; i++) {
        const struct op_profile_count *count = &group->counts[i];
        check_sums(context,
                   &(struct op_profile_sum){bucket_of(NULL, group), count->stack, count->samples,
                                            count->weight},
                   1);
    }
    return 0;
}

/* Two processes share generated code, which only the first has names for, and those change. */
static void write_mixed_segment(const struct scratch_profile *scratch, uint64_t first_second)
{
    struct recording recording = begin(scratch);
    uint32_t other = op_encoder_process(
        recording.encoder, &(struct op_process_def){.key = {50, 5}, .app = "/bin/app"});
    recording.threads[1] = op_encoder_thread(recording.encoder, other, 50, "app", "/");
    for (uint64_t second = first_second, seed = second; second < first_second + 3; second++) {
        name_code(&recording, second % 2 ? "odd" : "even", JIT, second * OP_SECOND + 500, false);
        for (int i = 0; i < 4000; i++) {
            struct op_encoder_sample one = {.thread = recording.threads[test_random(&seed) % 2],
                                            .cpu = test_random(&seed) % 4,
                                            .event = test_random(&seed) % 2,
                                            .weight = test_random(&seed) % 2000};
            for (uint64_t depth = 1 + test_random(&seed) % 2; depth--;)
                one.stack = push(&recording, one.stack,
                                 test_random(&seed) % 8 ? CODE + test_random(&seed) % 100 : JIT);
            one.time = i % 3 ? 0 : second * OP_SECOND + test_random(&seed) % 1000;
            assert_int_equal(op_encoder_sample(recording.encoder, &one), 0);
        }
        end_slice(&recording, second);
    }
    finish(&recording);
}

static void sums_equal_the_groups_that_they_stand_for(void **state)
{
    (void)state;
    struct scratch_profile scratch = scratch_create();
    write_mixed_segment(&scratch, 1);
    write_mixed_segment(&scratch, 4);
    for (int leaves_only = 0; leaves_only < 2; leaves_only++) {
        struct op_profile *profile = op_profile_create(OP_KEEP_SYMBOLS);
        struct checksum summed = {0}, listed = {0};
        struct op_profile_visitor visitors[] = {
            {.leaves_only = leaves_only,
             .context = &summed,
             .bucket = bucket_of,
             .sums = check_sums},
            {.leaves_only = leaves_only, .context = &listed, .group = check_group}};
        for (size_t i = 0; i < OP_COUNT_OF(visitors); i++)
            assert_int_equal(op_profile_read(profile, scratch.path, &visitors[i], NULL, NULL), 0);
        assert_int_equal(summed.samples, 6 * 4000);
        assert_memory_equal(&summed, &listed, sizeof summed);
        op_profile_destroy(profile);
    }
    scratch_remove(&scratch);
}

/* Slices of 1, 2 and 4 samples, so that a total says which were read. `ends` are their offsets. */
static void write_small_segment(const struct scratch_profile *scratch, struct op_buffer *bytes,
                                uint64_t ends[3])
{
    struct recording recording = begin(scratch);
    for (uint64_t slice = 0; slice < 3; slice++) {
        for (uint64_t i = 0; i < 1U << slice; i++)
            sample(&recording, CODE + 16 * slice, 0);
        end_slice(&recording, slice + 1);
        ends[slice] = op_segment_size(recording.segment);
    }
    finish(&recording);
    assert_int_equal(op_read_file(scratch->folder, op_segment_name(1).text, 1 << 20, bytes), 0);
}

static void damage_at_any_byte_costs_one_frame_and_is_reported(void **state)
{
    (void)state;
    struct scratch_profile scratch = scratch_create();
    struct op_buffer bytes = {0};
    uint64_t ends[3];
    write_small_segment(&scratch, &bytes, ends);
    int fd = openat(scratch.folder, op_segment_name(1).text, O_WRONLY);
    for (size_t at = 0; at < bytes.size; at++) {
        uint8_t wrong = bytes.data[at] ^ 0x41;
        assert_int_equal(pwrite(fd, &wrong, 1, (off_t)at), 1);
        struct findings findings = read_profile(scratch.path, 0, 0);
        uint64_t slice = at < ends[0] ? 0 : at < ends[1] ? 1 : 2;
        assert_int_equal(findings.warnings, 1);
        assert_true(findings.samples == 7 || findings.samples == 7 - (1U << slice));
        assert_true(samples_in(&findings, 0, "f0") <= 1 && samples_in(&findings, 0, "f1") <= 2);
        assert_int_equal(samples_in(&findings, 0, "f2") % 4, 0);
        findings_free(&findings);
        assert_int_equal(pwrite(fd, bytes.data + at, 1, (off_t)at), 1);
    }
    for (size_t size = bytes.size; size--;) {
        assert_int_equal(ftruncate(fd, (off_t)size), 0);
        struct findings findings = read_profile(scratch.path, 0, 0);
        assert_int_equal(samples_in(&findings, 0, "f"),
                         (size >= ends[0]) + 2 * (size >= ends[1]) + 4 * (size >= ends[2]));
        if (size + 1 == ends[1])
            assert_int_equal(findings.warnings, 1);
        findings_free(&findings);
    }
    close(fd);
    op_buffer_free(&bytes);
    scratch_remove(&scratch);
}

static void a_segment_is_readable_while_it_is_written(void **state)
{
    (void)state;
    struct scratch_profile scratch = scratch_create();
    struct recording recording = begin(&scratch);
    sample(&recording, CODE, 0);
    end_slice(&recording, 1);
    int fd = openat(scratch.folder, op_segment_name(1).text, O_WRONLY | O_APPEND);
    assert_int_equal(write(fd, "\xf5OPF\3", 5), 5);
    close(fd);
    struct findings findings = read_profile(scratch.path, 0, 0);
    assert_int_equal(samples_in(&findings, 42, "f0"), 1);
    assert_int_equal(findings.warnings, 0);
    findings_free(&findings);
    finish(&recording);
    scratch_remove(&scratch);
}

static void unknown_frames_are_skipped_and_a_later_version_is_refused(void **state)
{
    (void)state;
    struct scratch_profile scratch = scratch_create();
    struct recording recording = begin(&scratch);
    struct op_buffer payload = {0}, frames = {0};
    op_buffer_string(&payload, "from a later release");
    op_frame_stage(&frames, (enum op_frame_type)99, 0, &payload);
    write_frames(&recording, &frames);
    sample(&recording, CODE, 0);
    end_slice(&recording, 1);
    finish(&recording);
    struct findings findings = read_profile(scratch.path, 0, 0);
    assert_int_equal(findings.samples, 1);
    assert_int_equal(findings.warnings, 0);
    findings_free(&findings);

    op_buffer_u32(&payload, OP_FORMAT_VERSION + 1);
    op_buffer_u32(&payload, ~(uint32_t)(OP_FORMAT_VERSION + 1));
    int fd = openat(scratch.folder, op_segment_name(1).text, O_WRONLY);
    assert_int_equal(pwrite(fd, payload.data, 8, 8), 8);
    close(fd);
    assert_int_equal(try_reading(scratch.path, 0, 0, &findings), -ENOTSUP);
    findings_free(&findings);
    op_buffer_free(&payload);
    scratch_remove(&scratch);
}

static void retention_deletes_the_oldest_and_keeps_the_newest(void **state)
{
    (void)state;
    struct scratch_profile scratch = scratch_create();
    for (int i = 0; i < 5; i++) {
        struct recording recording = begin(&scratch);
        finish(&recording);
    }
    struct stat file;
    assert_int_equal(fstatat(scratch.folder, op_segment_name(1).text, &file, 0), 0);
    assert_int_equal(
        op_segments_prune(scratch.folder, 3 * (uint64_t)file.st_size, 3600 * OP_SECOND, NULL), 2);
    assert_int_equal(faccessat(scratch.folder, op_segment_name(2).text, F_OK, 0), -1);
    assert_int_equal(
        utimensat(scratch.folder, op_segment_name(4).text, (struct timespec[2]){{1, 0}, {1, 0}}, 0),
        0);
    assert_int_equal(op_segments_prune(scratch.folder, 0, 3600 * OP_SECOND, NULL), 2);
    assert_int_equal(op_segments_prune(scratch.folder, 1, 0, NULL), 0);
    assert_int_equal(faccessat(scratch.folder, op_segment_name(5).text, F_OK, 0), 0);
    scratch_remove(&scratch);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_samples_are_read_back_exactly),
        cmocka_unit_test(a_stack_keeps_its_id_and_an_address_is_new_once),
        cmocka_unit_test(sums_equal_the_groups_that_they_stand_for),
        cmocka_unit_test(ranges_in_any_order_match_a_naive_model),
        cmocka_unit_test(live_maps_agree_with_the_reader_in_every_scope),
        cmocka_unit_test(repeats_serve_their_own_segment_and_news_serves_earlier_ones),
        cmocka_unit_test(damage_at_any_byte_costs_one_frame_and_is_reported),
        cmocka_unit_test(a_segment_is_readable_while_it_is_written),
        cmocka_unit_test(unknown_frames_are_skipped_and_a_later_version_is_refused),
        cmocka_unit_test(retention_deletes_the_oldest_and_keeps_the_newest),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
