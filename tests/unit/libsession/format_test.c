/* What format 2 added is written and read back, and what a later release may add is skipped. */
#include "tests/unit/libsession/recording.h"

#include <inttypes.h>
#include <sys/stat.h>

#include "libsession/format/summary.h"
#include "libsession/write/retention.h"

/* All that a visitor was told, as lines of text. */
struct transcript {
    struct op_profile *profile;
    struct op_buffer text;
    uint64_t samples, weight;
};

static void print_stack(struct transcript *transcript, uint32_t id)
{
    const struct op_profile *profile = transcript->profile;
    const struct op_profile_stack *stack = &profile->stacks.items[id];
    const struct op_profile_frame *frame = &profile->frames.items[stack->frame];
    if (stack->caller)
        print_stack(transcript, stack->caller);
    op_buffer_printf(&transcript->text, "%s%s", stack->caller ? ";" : "",
                     profile->symbols.items[frame->symbol].name);
    if (frame->line)
        op_buffer_printf(&transcript->text, ":%u%s", frame->line, frame->inlined ? "i" : "");
}

static int print_group(void *context, const struct op_profile_group *group)
{
    static const char *const states[] = {"", " sleep", " disk", " runnable", " heap"};
    struct transcript *transcript = context;
    const struct op_profile_thread *thread = &transcript->profile->threads.items[group->thread];
    for (size_t i = 0; i < group->count; i++) {
        if (*thread->container)
            op_buffer_printf(&transcript->text, "%s=%s ", thread->cgroup, thread->container);
        print_stack(transcript, group->counts[i].stack);
        op_buffer_printf(&transcript->text, " %" PRIu64 " %" PRIu64 "%s\n",
                         group->counts[i].samples, group->counts[i].weight, states[group->state]);
        transcript->samples += group->counts[i].samples;
        transcript->weight += group->counts[i].weight;
    }
    return 0;
}

static void print_notice(void *context, uint32_t pid, const char *text)
{
    op_buffer_printf(&((struct transcript *)context)->text, "notice %u: %s\n", pid, text);
}

static void print_warning(void *context, const char *text)
{
    op_buffer_printf(&((struct transcript *)context)->text, "warning %s\n", strstr(text, "0000"));
}

static void print_counter(void *context, uint32_t event, enum op_counter counter, uint64_t amount)
{
    struct transcript *transcript = context;
    op_buffer_printf(&transcript->text, "%s counter %d %" PRIu64 "\n",
                     transcript->profile->events.items[event].name, counter, amount);
}

static uint32_t one_bucket(void *context, const struct op_profile_group *group)
{
    (void)context;
    (void)group;
    return 1;
}

static int subtract_sums(void *context, const struct op_profile_sum *sums, size_t count)
{
    struct transcript *transcript = context;
    for (size_t i = 0; i < count; i++) {
        transcript->samples -= sums[i].samples;
        transcript->weight -= sums[i].weight;
    }
    return 0;
}

/* Also checks that a visitor of sums gets the same totals. */
static void expect(const struct scratch_profile *scratch, struct op_profile_visitor visitor,
                   const char *expected)
{
    struct transcript transcript = {.profile = op_profile_create(OP_KEEP_ADDRESSES)};
    visitor.context = &transcript;
    struct op_profile_visitor adder = visitor;
    adder.bucket = one_bucket;
    adder.sums = subtract_sums;
    visitor.group = print_group;
    visitor.notice = print_notice;
    visitor.warning = print_warning;
    visitor.event_counter = print_counter;
    assert_int_equal(op_profile_read(transcript.profile, scratch->path, &visitor, NULL, NULL), 0);
    assert_string_equal(op_buffer_text(&transcript.text), expected);
    assert_int_equal(op_profile_read(transcript.profile, scratch->path, &adder, NULL, NULL), 0);
    assert_int_equal(transcript.samples, 0);
    assert_int_equal(transcript.weight, 0);
    op_buffer_free(&transcript.text);
    op_profile_destroy(transcript.profile);
}

#define EXPECT(expected, ...)                                                                      \
    expect(&scratch, (struct op_profile_visitor){.context = NULL, __VA_ARGS__}, expected)

/* Adds samples of the event that has no period, in the function f<function>. */
static void add(struct recording *recording, uint64_t function, struct op_encoder_sample one)
{
    one.thread = one.thread ? one.thread : recording->threads[0];
    one.stack = one.stack ? one.stack : push(recording, 0, CODE + 16 * function);
    one.event = 1;
    assert_int_equal(op_encoder_sample(recording->encoder, &one), 0);
}

#define ADD(function, ...) add(&recording, function, (struct op_encoder_sample){__VA_ARGS__})

static void weights_and_counts_have_64_bits(void **state)
{
    (void)state;
    struct scratch_profile scratch = scratch_create();
    struct recording recording = begin(&scratch);
    ADD(0, .weight = 5);
    ADD(2, .weight = 7);
    ADD(3, .weight = 9, .count = UINT64_C(1) << 33);
    ADD(1, .weight = UINT64_C(1) << 40);
    ADD(2, .weight = 30, .count = 3);
    ADD(4, .weight = UINT64_MAX);
    ADD(4, .weight = 1);
    ADD(5, .weight = UINT64_C(1) << 62, .count = 6, .time = OP_SECOND);
    ADD(5, .weight = 2, .time = OP_SECOND + 1);
    struct op_encoder_sample clock = {recording.threads[0], .stack = push(&recording, 0, CODE),
                                      .count = 4};
    assert_int_equal(op_encoder_sample(recording.encoder, &clock), 0);
    clock.weight = 9000; /* as if scaled for multiplexing */
    assert_int_equal(op_encoder_sample(recording.encoder, &clock), 0);
    end_slice(&recording, 1);
    finish(&recording);
    EXPECT("f0 1 5\nf2 4 37\nf3 8589934592 9\nf1 1 1099511627776\n"
           "f4 1 1\nf4 1 18446744073709551615\nf5 6 4611686018427387904\nf5 1 2\nf0 4 4000\nf0 4 "
           "9000\n");
    scratch_remove(&scratch);
}

static void states_cgroups_counters_and_notices_are_kept(void **state)
{
    (void)state;
    struct scratch_profile scratch = scratch_create();
    for (uint64_t second = 1; second <= 2; second++) {
        struct recording recording = begin(&scratch);
        struct op_encoder *encoder = recording.encoder;
        op_names_notice(op_encoder_names(encoder), 12, "Python 3.7 is not followed");
        if (second == 1) {
            for (enum op_sample_state each = 0; each <= OP_STATE_RUNNABLE; each++)
                ADD(0, .weight = 10 + each, .state = each);
            ADD(0, .weight = 1, .thread = op_encoder_thread(encoder, 1, 42, "app", "/b"));
            end_slice(&recording, second);
            op_names_container(op_encoder_names(encoder), "/b", "web");
        }
        op_encoder_add_event_counter(encoder, (uint32_t)second - 1, OP_COUNTER_TIME_RUNNING,
                                     second << 40);
        end_slice(&recording, second);
        finish(&recording);
    }
    EXPECT("notice 12: Python 3.7 is not followed\n"
           "f0 1 10\nf0 1 11 sleep\nf0 1 12 disk\nf0 1 13 runnable\n/b=web f0 1 1\n"
           "cpu-clock counter 13 1099511627776\ncycles counter 13 2199023255552\n");
    struct findings findings = read_profile(scratch.path, 0, 0);
    assert_int_equal(findings.summary.counters[OP_COUNTER_TIME_RUNNING], UINT64_C(3) << 40);
    findings_free(&findings);
    scratch_remove(&scratch);
}

static void a_long_slice_counts_where_its_middle_is(void **state)
{
    (void)state;
    struct scratch_profile scratch = scratch_create();
    struct recording recording = begin(&scratch);
    struct op_buffer frames = {0};
    ADD(0, .weight = 1);
    end_slice(&recording, 100);
    ADD(1, .weight = 60);
    op_encoder_end_slice(recording.encoder, 10 * OP_SECOND, 70 * OP_SECOND, &frames);
    write_frames(&recording, &frames);
    finish(&recording);
    EXPECT("f1 1 60\n", .since = WALL + 40 * OP_SECOND, .until = WALL + 41 * OP_SECOND);
    EXPECT("f0 1 1\n", .since = WALL + 41 * OP_SECOND);
    scratch_remove(&scratch);
}

static void the_live_heap_is_known_at_any_time_and_outlasts_retention(void **state)
{
    (void)state;
    struct scratch_profile scratch = scratch_create();
    struct recording recording = begin(&scratch);
    ADD(0, .weight = 100, .state = OP_STATE_ALLOCATED);
    ADD(0, .weight = 200, .state = OP_STATE_ALLOCATED, .cpu = 1);
    ADD(1, .weight = 50, .state = OP_STATE_ALLOCATED, .cpu = 1);
    ADD(2, .weight = 1);
    end_slice(&recording, 1);
    ADD(1, .weight = 50, .state = OP_STATE_FREED);
    end_slice(&recording, 2);
    finish(&recording);
    recording = begin(&scratch);
    ADD(0, .weight = 300, .count = 2, .state = OP_STATE_STILL_ALLOCATED);
    end_slice(&recording, 3);
    ADD(0, .weight = 100, .state = OP_STATE_FREED);
    end_slice(&recording, 4);
    finish(&recording);

    EXPECT("f0 1 100 heap\nf0 1 200 heap\nf1 1 50 heap\nf2 1 1\n");
    EXPECT("f0 2 300 heap\nf1 1 50 heap\n", .live_heap = true, .until = WALL + 2 * OP_SECOND);
    EXPECT("f0 2 300 heap\n", .live_heap = true, .since = WALL + 2 * OP_SECOND,
           .until = WALL + 3 * OP_SECOND);
    EXPECT("f0 2 300 heap\n", .live_heap = true, .until = WALL + 3 * OP_SECOND + 1);
    EXPECT("f0 1 200 heap\n", .live_heap = true);
    assert_int_equal(op_segments_prune(scratch.folder, 1, 0, NULL), 1);
    EXPECT("f0 1 200 heap\n", .live_heap = true);
    scratch_remove(&scratch);
}

static uint32_t whole_image(struct recording *recording, enum op_image_type type, const char *name,
                            uint32_t *image)
{
    *image = op_encoder_image(recording->encoder, type, name);
    return op_encoder_mapping(recording->encoder, *image, 0, UINT64_MAX, 0);
}

/* Takes pairs of a mapping and an address, from the root to the leaf. */
static void add_stack(struct recording *recording, const uint64_t *frames)
{
    struct op_encoder_sample one = {.weight = 1};
    for (bool is_new; *frames; frames += 2)
        one.stack = op_encoder_stack(recording->encoder, one.stack, (uint32_t)frames[0], frames[1],
                                     &is_new);
    add(recording, 0, one);
}

#define ADD_STACK(...) add_stack(&recording, (const uint64_t[]){__VA_ARGS__, 0})

static void one_stored_stack_gives_each_choice_of_frames(void **state)
{
    (void)state;
    struct scratch_profile scratch = scratch_create();
    struct recording recording = begin(&scratch);
    uint32_t python_image, jit_image, other, code = recording.code;
    uint32_t python =
        whole_image(&recording, OP_IMAGE_RUNTIME_INTERPRETED, "[python]", &python_image);
    uint32_t jit = whole_image(&recording, OP_IMAGE_RUNTIME_COMPILED, "[jit]", &jit_image);
    uint32_t truncated = whole_image(&recording, OP_IMAGE_TRUNCATED, "[truncated]", &other);
    uint32_t gc = whole_image(&recording, OP_IMAGE_MARKER, "[gc]", &other);
    ADD_STACK(code, CODE, code | OP_MARK_INTERPRETER, CODE + 16, python, op_function_address(1, 7),
              code, CODE + 32);
    ADD_STACK(code, CODE, code, CODE + 16, gc, 0);
    ADD_STACK(code | OP_MARK_INTERPRETER, CODE + 16, python, op_function_address(9, 1));
    ADD_STACK(truncated, 0, code, CODE, jit, op_function_address(1, 8), jit | OP_MARK_INLINED,
              op_function_address(2, 21));
    ADD_STACK(truncated, 0, code, CODE + 48);
    end_slice(&recording, 1);
    /* The names come after the counts, and function 9 never gets one. */
    struct op_buffer *names = op_encoder_names(recording.encoder);
    op_names_function(names, python_image, 1, "work", "a.py", 5);
    op_names_function(names, jit_image, 1, "work", "a.py", 5);
    op_names_function(names, jit_image, 2, "helper", "b.py", 20);
    end_slice(&recording, 2);
    finish(&recording);

    EXPECT("f0;work:7;f2 1 1\nf0;f1;[gc] 1 1\n[python]:1 1 1\n[truncated];f0;work:8 1 "
           "1\n[truncated];f3 1 1\n");
    EXPECT("work:7 1 1\nf0;f1;[gc] 1 1\n[python]:1 1 1\n[truncated];work:8;helper:21i 1 "
           "1\n[truncated];f3 1 1\n",
           .frames = OP_FRAMES_SOURCE, .inlined_frames = true);
    EXPECT("f0;f1;f2 1 1\nf0;f1;[gc] 1 1\nf1 1 1\n[truncated];f0;work:8 1 1\n[truncated];f3 1 1\n",
           .frames = OP_FRAMES_NATIVE);
    EXPECT("work:7 1 1\n[gc] 1 1\n[python]:1 1 1\nwork:8 1 1\nf3 1 1\n", .frames = OP_FRAMES_SOURCE,
           .leaves_only = true);

    struct findings findings = read_profile(scratch.path, 0, 0);
    const struct op_profile *profile = findings.profile;
    const struct op_profile_symbol *interpreted =
        leaf_of(&findings, profile->stacks.items[findings.counts.items[0].count.stack].caller);
    const struct op_profile_symbol *compiled =
        leaf_of(&findings, findings.counts.items[3].count.stack);
    assert_string_equal(interpreted->file, "a.py");
    assert_int_equal(interpreted->line, 5);
    assert_int_equal(profile->images.items[interpreted->image].kind, OP_CODE_INTERPRETED);
    assert_int_equal(profile->images.items[compiled->image].kind, OP_CODE_JIT);
    findings_free(&findings);
    scratch_remove(&scratch);
}

static bool print_summary(void *context, struct op_cursor summary)
{
    struct transcript *transcript = context;
    for (struct op_summary_entry entry; op_summary_next(&summary, &entry);)
        op_buffer_printf(&transcript->text, "%" PRIu64 ",%" PRIu64 ",%" PRIu64 ",%s ", entry.kind,
                         entry.pid, entry.time, entry.text);
    return false;
}

static void add_range(struct recording *recording, struct op_process_key process, uint64_t time,
                      uint32_t flags)
{
    struct op_range_op op = {.scope = process.pid ? OP_SCOPE_PROCESS : OP_SCOPE_GLOBAL,
                             .time = time,
                             .start = JIT,
                             .end = JIT + 16,
                             .label = {"late", .flags = flags}};
    op_encoder_range(recording->encoder, &op, process, time, JIT, 16);
}

static void the_summary_lists_what_a_segment_holds_and_how_far_its_ranges_reach(void **state)
{
    (void)state;
    struct scratch_profile scratch = scratch_create();
    struct recording recording = begin(&scratch);
    op_encoder_process(recording.encoder, &(struct op_process_def){{50, 9}, "", {{49, 8}}, 1});
    ADD(0, .weight = 1);
    add_range(&recording, process_key, 900, 0);
    add_range(&recording, (struct op_process_key){0}, 700, OP_RANGE_EXACT);
    add_range(&recording, (struct op_process_key){0}, 800, OP_RANGE_EXACT);
    end_slice(&recording, 1);
    add_range(&recording, (struct op_process_key){0}, 600, OP_RANGE_EXACT);
    end_slice(&recording, 2);
    finish(&recording);
    EXPECT("1,42,0, 2,0,0,/ 1,49,0, 1,50,0, 0,0,0,cycles 3,42,5, 3,0,700, 3,0,600, ",
           .wants_segment = print_summary);
    scratch_remove(&scratch);
}

static void damage_byte(const struct scratch_profile *scratch, uint64_t segment, uint64_t offset)
{
    int fd = openat(scratch->folder, op_segment_name(segment).text, O_WRONLY);
    assert_int_equal(pwrite(fd, "?", 1, (off_t)offset), 1);
    close(fd);
}

/* Damage that goes unreported shows that a frame was not read. */
static void later_ranges_are_read_only_if_they_concern_a_wanted_process(void **state)
{
    (void)state;
    struct scratch_profile scratch = scratch_create();
    struct recording recording = begin(&scratch);
    ADD(0, .weight = 1, .stack = push(&recording, 0, JIT), .time = OP_SECOND);
    end_slice(&recording, 1);
    finish(&recording);
    for (uint32_t pid = 41; pid <= 42; pid++) {
        recording = begin(&scratch);
        uint64_t ranges_offset = op_segment_size(recording.segment);
        add_range(&recording, (struct op_process_key){pid, process_key.birth}, 9 * OP_SECOND, 0);
        end_slice(&recording, 9);
        ADD(0, .weight = 1);
        end_slice(&recording, 10);
        finish(&recording);
        if (pid == 41)
            damage_byte(&scratch, 2, ranges_offset);
    }
    EXPECT("late 1 1\n", .until = WALL + 2 * OP_SECOND);
    scratch_remove(&scratch);
}

static void stage(struct recording *recording, enum op_frame_type type, const char *bytes,
                  size_t size)
{
    struct op_buffer payload = {0}, frames = {0};
    op_buffer_put(&payload, bytes, size);
    op_frame_stage(&frames, type, WALL + OP_SECOND, &payload);
    write_frames(recording, &frames);
    op_buffer_free(&payload);
}

#define STAGE(type, bytes) stage(&recording, type, bytes, sizeof(bytes) - 1)

static void what_a_later_release_adds_is_skipped_and_never_misread(void **state)
{
    (void)state;
    struct scratch_profile scratch = scratch_create();
    struct recording recording = begin(&scratch);
    /* Images 3, of type 99, and 4; mappings 3 and 4; a location and a stack in each; a new kind. */
    STAGE(OP_FRAME_DEFINITIONS, "\2\3\x13"
                                "\x63/bin/new\0\2xy"
                                "\3mem\0\0"
                                "\3\3\x0b"
                                "\3\0\x10\0\1z"
                                "\4\0\x10\0\0"
                                "\4\1\4"
                                "\3\0\4\0"
                                "\5\1\4"
                                "\0\2\0\2"
                                "\x50\1\1?");
    STAGE(OP_FRAME_NAMES, "\1\3\x0b"
                          "\0\x10\0wrong\0\0\0"
                          "\x50\0\1?");
    /* An operation with a new verb, and an add with new fields. */
    STAGE(OP_FRAME_RANGES, "boot\0"
                           "\x09\1\0\0\0\x10\1?"
                           "\0\1\0\0\0\x10\0\0\0kept\0\0\0\0\0\0\2xy");
    /* A group with a field after its state, and one with a new state. */
    STAGE(OP_FRAME_SAMPLES, "\1\1\0\0"
                            "\1\0\0\2\2\2\0\3\1xy"
                            "\1\0\0\1\2\0\1\x50");
    finish(&recording);
    struct findings findings = read_profile(scratch.path, 0, 0);
    assert_int_equal(findings.samples, 2);
    assert_int_equal(findings.warnings, 1);
    assert_int_equal(samples_in(&findings, 42, "kept"), 1);
    const struct op_profile_symbol *unknown =
        leaf_of(&findings, findings.counts.items[0].count.stack);
    assert_string_equal(unknown->name, "/bin/new");
    assert_int_equal(findings.profile->images.items[unknown->image].type, OP_IMAGE_MARKER);
    findings_free(&findings);
    scratch_remove(&scratch);
}

static void a_newer_or_unreadable_segment_is_left_out_with_a_warning(void **state)
{
    (void)state;
    struct scratch_profile scratch = scratch_create();
    for (uint64_t second = 1; second <= 2; second++) {
        struct recording recording = begin(&scratch);
        ADD(second, .weight = 1);
        end_slice(&recording, second);
        finish(&recording);
    }
    int fd = openat(scratch.folder, op_segment_name(1).text, O_WRONLY);
    assert_int_equal(pwrite(fd, "\x63\0\0\0\x9c\xff\xff\xff", 8, 8), 8);
    close(fd);
    assert_int_equal(symlinkat(".", scratch.folder, op_segment_name(3).text), 0);
    EXPECT("warning 0000000001.opseg has format version 99, and this release reads up to 2: "
           "upgrade " PACKAGE "; that segment is left out\n"
           "warning 0000000003.opseg: Is a directory; that segment is left out\nf2 1 1\n");
    scratch_remove(&scratch);
}

static void a_segment_that_was_emptied_is_gone(void **state)
{
    (void)state;
    struct scratch_profile scratch = scratch_create();
    struct recording recording = begin(&scratch);
    assert_false(op_segment_is_gone(recording.segment));
    close(openat(scratch.folder, op_segment_name(1).text, O_WRONLY | O_TRUNC));
    assert_true(op_segment_is_gone(recording.segment));
    finish(&recording);
    EXPECT("");
    scratch_remove(&scratch);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(weights_and_counts_have_64_bits),
        cmocka_unit_test(states_cgroups_counters_and_notices_are_kept),
        cmocka_unit_test(a_long_slice_counts_where_its_middle_is),
        cmocka_unit_test(the_live_heap_is_known_at_any_time_and_outlasts_retention),
        cmocka_unit_test(one_stored_stack_gives_each_choice_of_frames),
        cmocka_unit_test(the_summary_lists_what_a_segment_holds_and_how_far_its_ranges_reach),
        cmocka_unit_test(later_ranges_are_read_only_if_they_concern_a_wanted_process),
        cmocka_unit_test(what_a_later_release_adds_is_skipped_and_never_misread),
        cmocka_unit_test(a_newer_or_unreadable_segment_is_left_out_with_a_warning),
        cmocka_unit_test(a_segment_that_was_emptied_is_gone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
