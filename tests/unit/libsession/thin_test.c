/* Thinning changes no report on whole minutes, whatever was recorded and wherever it is killed. */
#include "tests/unit/libsession/recording.h"

#include <signal.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "libsession/control/entry.h"
#include "libsession/thin/thin.h"
#include "libsession/write/retention.h"
#include "libutil/io.h"

#define MINUTE (60 * OP_SECOND)
#define DAY (1440 * MINUTE)
/* WALL is 20 s into a minute, so a recording's minutes begin at its seconds 40, 100 and so on. */
#define FIRST_MINUTE (WALL + 40 * OP_SECOND)

/* Each call that changes the folder is a step, at which a test can die or fail. */
static int steps_left = -1;
static bool fails_at_step;
static void (*at_sync)(void);

static bool step_fails(void)
{
    if (steps_left < 0 || steps_left--)
        return false;
    if (!fails_at_step)
        raise(SIGKILL);
    errno = ENOSPC;
    return true;
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names. */
ssize_t __real_write(int fd, const void *bytes, size_t size);
ssize_t __wrap_write(int fd, const void *bytes, size_t size);
int __real_renameat(int from, const char *old, int to, const char *new);
int __wrap_renameat(int from, const char *old, int to, const char *new);
int __real_unlinkat(int folder, const char *name, int flags);
int __wrap_unlinkat(int folder, const char *name, int flags);
int __wrap_fsync(int fd);

/* While steps are counted, a long write takes two, so that one can end in the middle of a frame. */
ssize_t __wrap_write(int fd, const void *bytes, size_t size)
{
    return step_fails()
               ? -1
               : __real_write(fd, bytes, steps_left >= 0 && size > 2000 ? size - 99 : size);
}

int __wrap_renameat(int from, const char *old, int to, const char *new)
{
    return step_fails() ? -1 : __real_renameat(from, old, to, new);
}

int __wrap_unlinkat(int folder, const char *name, int flags)
{
    return step_fails() ? -1 : __real_unlinkat(folder, name, flags);
}

/* The disk would take most of these tests' time. */
int __wrap_fsync(int fd)
{
    (void)fd;
    if (at_sync)
        at_sync();
    return step_fails() ? -1 : 0;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static const atomic_bool never;

static int try_thinning(const struct scratch_profile *scratch)
{
    struct op_thinner thinner = {.after = 1, .stop = &never};
    int status;
    while ((status = op_thin_next(&thinner, scratch->folder, UINT64_MAX, NULL)) > 0)
        continue;
    op_thinner_free(&thinner);
    return status ? status : op_segments_tidy(scratch->folder, NULL);
}

static int remove_entry(int folder, const char *name, void *context)
{
    (void)context;
    return op_entry_remove(folder, name);
}

static void remove_all(struct scratch_profile *scratch)
{
    assert_int_equal(op_entry_each(scratch->folder, remove_entry, NULL), 0);
    scratch_remove(scratch);
}

/* `expected` has the files' names in order, without the zeroes that lead and without ".opseg". */
static void assert_files(const struct scratch_profile *scratch, const char *expected)
{
    struct dirent **entries;
    struct op_buffer found = {0};
    int count = scandir(scratch->path, &entries, NULL, alphasort);
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;
        struct op_segment_name segment;
        if (op_segment_of_file(name, &segment)) {
            op_buffer_printf(&found, segment.thinned ? " %d-%d" : " %d", (int)segment.first,
                             (int)segment.last);
            op_buffer_printf(&found, "%s", strcmp(name, segment.text) ? strchr(name, '.') : "");
        } else if (*name != '.') {
            op_buffer_printf(&found, " %s", name);
        }
        free(entries[i]);
    }
    free(entries);
    assert_string_equal(op_buffer_text(&found) + (found.size > 0), expected);
    op_buffer_free(&found);
}

/* Each thing that a report can show adds a hash of itself times its amount, in any order. */
struct digest {
    struct op_profile *profile;
    uint64_t sum, samples, recorded, warnings;
};

static uint64_t mix(uint64_t hash, const char *text, uint64_t number)
{
    for (; text && *text; text++)
        hash = hash * 131 + (uint8_t)*text;
    return op_hash_pair(hash, number, 1);
}

static int digest_group(void *context, const struct op_profile_group *group)
{
    struct digest *digest = context;
    const struct op_profile *profile = digest->profile;
    const struct op_profile_thread *thread = &profile->threads.items[group->thread];
    uint64_t who = mix(mix(0, thread->app, thread->pid), thread->command, thread->tid);
    who = mix(mix(who, thread->cgroup, group->cpu), thread->container, group->state);
    who = mix(who, profile->events.items[group->event].name,
              (group->time + group->duration / 2) / MINUTE);
    for (size_t i = 0; i < group->count; i++) {
        uint64_t hash = who;
        for (uint32_t id = group->counts[i].stack; id; id = profile->stacks.items[id].caller) {
            const struct op_profile_frame *frame =
                &profile->frames.items[profile->stacks.items[id].frame];
            const struct op_profile_symbol *symbol = &profile->symbols.items[frame->symbol];
            const struct op_profile_image *image = &profile->images.items[symbol->image];
            hash = mix(mix(hash, symbol->name, frame->address), symbol->file, frame->line);
            hash = mix(mix(hash, image->path, frame->inlined), image->build_id, symbol->code.size);
        }
        digest->sum += hash * group->counts[i].samples + (hash >> 7) * group->counts[i].weight;
        digest->samples += group->counts[i].samples;
    }
    return 0;
}

static void digest_counter(void *context, uint32_t event, enum op_counter counter, uint64_t amount)
{
    struct digest *digest = context;
    digest->sum += mix(1, digest->profile->events.items[event].name, counter) * amount;
}

static void digest_notice(void *context, uint32_t pid, const char *text)
{
    ((struct digest *)context)->sum += mix(2, text, pid);
}

static void (*at_stretch)(void);

static void count_stretch(void *context, uint32_t run_id, uint64_t time, uint64_t duration)
{
    (void)run_id, (void)time;
    if (at_stretch)
        at_stretch();
    ((struct digest *)context)->recorded += duration;
}

static void count_warning(void *context, const char *text)
{
    (void)text;
    ((struct digest *)context)->warnings++;
}

static struct digest digest_of(const char *path, struct op_profile_visitor visitor)
{
    struct digest digest = {.profile = op_profile_create(OP_KEEP_ADDRESSES)};
    struct op_profile_summary summary;
    visitor.context = &digest;
    visitor.group = digest_group;
    visitor.event_counter = digest_counter;
    visitor.notice = visitor.until ? NULL : digest_notice;
    visitor.recorded = count_stretch;
    visitor.warning = count_warning;
    assert_int_equal(op_profile_read(digest.profile, path, &visitor, &summary, NULL), 0);
    for (size_t i = 0; i < OP_COUNTER_COUNT; i++)
        digest.sum += mix(3, NULL, i) * summary.counters[i];
    op_profile_destroy(digest.profile);
    return digest;
}

static struct digest digest_all(const char *path)
{
    return digest_of(path, (struct op_profile_visitor){.inlined_frames = true});
}

static void assert_same(struct digest found, struct digest expected)
{
    assert_int_equal(found.samples, expected.samples);
    assert_int_equal(found.sum, expected.sum);
    assert_int_equal(found.warnings, expected.warnings);
}

static size_t count_slices(const struct scratch_profile *scratch, struct op_segment_name name)
{
    int fd = op_segment_open(scratch->folder, &name);
    struct op_frame header;
    size_t slices = 0;
    for (size_t at = OP_SEGMENT_HEADER_SIZE, size; (size = op_frame_peek(fd, at, &header));
         at += size)
        slices += header.type == OP_FRAME_SAMPLES;
    close(fd);
    return slices;
}

struct random_recorder {
    uint64_t draws, second;
    struct recording recording;
    uint32_t threads[4], mappings[4];
    uint32_t numbering; /* of the runtime's functions, which each segment chooses anew */
    OP_ARRAY(struct op_range_op) operations;
};

static uint32_t draw(struct random_recorder *recorder, uint32_t bound)
{
    return (uint32_t)(op_hash_pair(++recorder->draws, 1, 2) >> 32) % bound;
}

static void store_operation(struct random_recorder *recorder, size_t index, bool repeated)
{
    struct op_range_op op = recorder->operations.items[index];
    char name[24];
    snprintf(name, sizeof name, "generated%zu", index);
    op.label.name = name;
    op.repeated = repeated;
    op.details.code = (struct op_bytes){name, index % 3};
    op_encoder_range(recorder->recording.encoder, &op, (struct op_process_key){op.pid, 5},
                     index + 1, op.start, op.end - op.start);
}

/* Some operations cover a file's code, and some are dated back, even into earlier segments. */
static void add_random_operation(struct random_recorder *recorder)
{
    uint64_t start = (draw(recorder, 8) ? JIT : CODE) + 16 * draw(recorder, 12);
    uint64_t time = recorder->second * OP_SECOND + draw(recorder, 1000) * OP_MILLISECOND;
    struct op_range_op op = {.verb = draw(recorder, 4) ? OP_RANGE_ADD : OP_RANGE_REMOVE,
                             .scope = draw(recorder, 4) ? OP_SCOPE_PROCESS : OP_SCOPE_GLOBAL,
                             .time = draw(recorder, 5) ? time : time / 100 * draw(recorder, 100),
                             .start = start};
    op.pid = 42 + 8 * draw(recorder, 2);
    op.end = start + 16 + 16 * draw(recorder, 2);
    op.label.flags = draw(recorder, 2) ? OP_RANGE_EXACT : 0;
    assert_int_equal(OP_ARRAY_APPEND(&recorder->operations, op), 0);
    store_operation(recorder, recorder->operations.count - 1, false);
}

static void define_random_segment(struct random_recorder *recorder)
{
    struct recording *recording = &recorder->recording;
    struct op_encoder *encoder = recording->encoder;
    struct op_buffer *names = op_encoder_names(encoder);
    op_names_recorder(names, 7);
    uint32_t child = op_encoder_process(
        encoder, &(struct op_process_def){{50, 5}, "/bin/child", {process_key}, 1});
    memcpy(recorder->threads, recording->threads, sizeof recording->threads);
    recorder->threads[3] =
        op_encoder_thread(encoder, child, 50, draw(recorder, 2) ? "old" : "new", "/box");
    op_names_container(names, "/box", "web");
    op_names_notice(names, 50, draw(recorder, 2) ? "one notice" : "another");

    /* One path is sometimes another file, or another name of the program. */
    uint32_t library = op_encoder_image(encoder, OP_IMAGE_FILE, "/lib/library.so");
    if (draw(recorder, 3))
        op_names_symbol(names, library,
                        &(struct op_symbol_def){.size = 99, .name = draw(recorder, 2) ? "a" : "b"});
    else
        op_names_same_file(names, library, 1);
    uint32_t python = op_encoder_image(encoder, OP_IMAGE_RUNTIME_INTERPRETED, "[python]");
    recorder->numbering = draw(recorder, 4);
    for (uint32_t i = 0; i < 3; i++)
        op_names_function(names, python, (i + recorder->numbering) % 4, "run", "app.py", i + 1);
    recorder->mappings[0] = recording->code;
    recorder->mappings[1] = recording->jit;
    recorder->mappings[2] = op_encoder_mapping(encoder, library, 0x1000, 0x4000, 0);
    recorder->mappings[3] = op_encoder_mapping(encoder, python, 0, UINT64_MAX, 0);
    for (size_t i = 0; i < recorder->operations.count; i++)
        store_operation(recorder, i, true);
}

static void add_random_sample(struct random_recorder *recorder)
{
    struct op_encoder_sample one = {.thread = recorder->threads[draw(recorder, 4)]};
    bool is_timed = !draw(recorder, 8), is_new;
    for (uint32_t depth = 1 + draw(recorder, 3); depth; depth--) {
        uint32_t kind = draw(recorder, 4), place = draw(recorder, 14);
        const uint64_t addresses[] = {
            CODE + 16 * place, JIT + 16 * place, 0x1000 + place % 2 * 0x1000,
            op_function_address((place + recorder->numbering) % 4, place)};
        uint32_t marks = kind == 3 && draw(recorder, 2) ? OP_MARK_INLINED : 0;
        marks |= kind == 2 && draw(recorder, 2) ? OP_MARK_INTERPRETER : 0;
        one.stack = op_encoder_stack(recorder->recording.encoder, one.stack,
                                     recorder->mappings[kind] | marks, addresses[kind], &is_new);
        is_timed |= kind == 1;
    }
    one.cpu = draw(recorder, 2);
    one.event = draw(recorder, 2);
    one.count = 1 + draw(recorder, 2);
    one.weight = draw(recorder, 4000);
    one.state = (enum op_sample_state)draw(recorder, OP_STATE_ALLOCATED);
    one.time = is_timed ? recorder->second * OP_SECOND + draw(recorder, 1000) * OP_MILLISECOND : 0;
    assert_int_equal(op_encoder_sample(recorder->recording.encoder, &one), 0);
}

static void record_randomly(const struct scratch_profile *scratch, struct random_recorder *recorder,
                            int segments)
{
    while (segments--) {
        recorder->recording = begin(scratch);
        struct op_encoder *encoder = recorder->recording.encoder;
        define_random_segment(recorder);
        for (uint32_t seconds = 20 + draw(recorder, 50); seconds; seconds--) {
            recorder->second += draw(recorder, 40) ? 1 : 5;
            if (!draw(recorder, 12))
                add_random_operation(recorder);
            for (int i = 0; i < 6; i++)
                add_random_sample(recorder);
            op_encoder_add_counter(encoder, OP_COUNTER_LOST_RING, draw(recorder, 3));
            op_encoder_add_event_counter(encoder, 1, OP_COUNTER_TIME_ENABLED, draw(recorder, 3));
            /* Now and then a slice comes for an earlier second. */
            end_slice(&recorder->recording, recorder->second - (seconds == 3 ? 15 : 0));
        }
        finish(&recorder->recording);
    }
}

static struct scratch_profile random_profile(uint64_t seed, int segments)
{
    struct scratch_profile scratch = scratch_create();
    struct random_recorder recorder = {.draws = seed << 32};
    record_randomly(&scratch, &recorder, segments);
    OP_ARRAY_FREE(&recorder.operations);
    return scratch;
}

static void reports_on_whole_minutes_stay_the_same(void **state)
{
    (void)state;
    const struct op_profile_visitor visitors[] = {
        {.inlined_frames = true},
        {.frames = OP_FRAMES_NATIVE},
        {.frames = OP_FRAMES_SOURCE, .since = FIRST_MINUTE, .until = FIRST_MINUTE + MINUTE}};
    for (uint64_t seed = 0; seed < 20; seed++) {
        struct scratch_profile scratch = random_profile(seed, 5);
        struct digest before[OP_COUNT_OF(visitors)];
        for (size_t i = 0; i < OP_COUNT_OF(visitors); i++)
            before[i] = digest_of(scratch.path, visitors[i]);
        assert_true(before[2].samples > 100);

        /* The newest segments are thinned in a second round, and joined to the first result. */
        struct op_thinner thinner = {.after = OP_SECOND, .stop = &never};
        assert_int_equal(op_thin_next(&thinner, scratch.folder, WALL + 2 * MINUTE, NULL), 1);
        assert_same(digest_of(scratch.path, visitors[0]), before[0]);
        assert_int_equal(try_thinning(&scratch), 0);
        assert_files(&scratch, "1-5");
        for (size_t i = 0; i < OP_COUNT_OF(visitors); i++)
            assert_same(digest_of(scratch.path, visitors[i]), before[i]);
        assert_in_range(count_slices(&scratch, op_thinned_segment_name(1, 5)), 3, 40);
        remove_all(&scratch);
    }
}

/* A segment with one sample in each of these seconds. */
static void record_seconds(const struct scratch_profile *scratch, uint64_t first, uint64_t end,
                           uint64_t recorder)
{
    struct recording recording = begin(scratch);
    if (recorder)
        op_names_recorder(op_encoder_names(recording.encoder), recorder);
    for (uint64_t second = first; second < end; second++) {
        sample(&recording, JIT, second * OP_SECOND + 1);
        end_slice(&recording, second);
    }
    finish(&recording);
}

static void a_minute_becomes_one_slice_and_gaps_stay(void **state)
{
    (void)state;
    struct scratch_profile scratch = scratch_create();
    record_seconds(&scratch, 40, 70, 7);
    record_seconds(&scratch, 70, 110, 7);
    record_seconds(&scratch, 115, 120, 7);
    assert_int_equal(try_thinning(&scratch), 0);
    struct findings findings = read_profile(scratch.path, 0, 0);
    const uint64_t expected[][2] = {{40, 60}, {100, 10}, {115, 5}};
    assert_int_equal(findings.counts.count, OP_COUNT_OF(expected));
    for (size_t i = 0; i < OP_COUNT_OF(expected); i++) {
        assert_int_equal(findings.counts.items[i].time, WALL + expected[i][0] * OP_SECOND);
        assert_int_equal(findings.counts.items[i].count.samples, expected[i][1]);
    }
    assert_int_equal(digest_all(scratch.path).recorded, 75 * OP_SECOND);
    findings_free(&findings);
    remove_all(&scratch);
}

static void a_name_that_comes_after_thinning_still_lands(void **state)
{
    (void)state;
    struct scratch_profile scratch = scratch_create();
    record_seconds(&scratch, 1, 90, 7);
    assert_int_equal(try_thinning(&scratch), 0);
    struct recording recording = begin(&scratch);
    struct op_range_op late = {.time = DAY, .start = JIT, .end = JIT + 9, .label.name = "late"};
    op_encoder_range(recording.encoder, &late, process_key, 1, JIT, 9);
    end_slice(&recording, DAY / OP_SECOND);
    finish(&recording);
    for (int round = 0; round < 2; round++) {
        assert_files(&scratch, round ? "1-1 2-2" : "1-1 2");
        struct findings findings = read_profile(scratch.path, 0, WALL + 2 * MINUTE);
        assert_int_equal(samples_in(&findings, 0, "late"), 89);
        findings_free(&findings);
        assert_int_equal(try_thinning(&scratch), 0);
    }
    remove_all(&scratch);
}

static void only_the_segments_of_one_recorder_are_joined(void **state)
{
    (void)state;
    struct scratch_profile scratch = scratch_create();
    const uint64_t segments[][3] = {{1, 5, 7},   {5, 9, 8},   {12, 15, 8},
                                    {15, 20, 0}, {20, 25, 0}, {26, 30, 0}};
    for (size_t i = 0; i < OP_COUNT_OF(segments); i++)
        record_seconds(&scratch, segments[i][0], segments[i][1], segments[i][2]);
    assert_int_equal(try_thinning(&scratch), 0);
    assert_files(&scratch, "1-1 2-3 4-5 6-6");
    remove_all(&scratch);
}

static void a_container_that_is_renamed_keeps_both_names(void **state)
{
    (void)state;
    struct scratch_profile scratch = scratch_create();
    for (uint64_t second = 1; second <= 3; second++) {
        struct recording recording = begin(&scratch);
        op_names_container(op_encoder_names(recording.encoder), "/", second < 3 ? "old" : "new");
        sample(&recording, CODE, 0);
        end_slice(&recording, second);
        finish(&recording);
    }
    struct digest before = digest_all(scratch.path);
    assert_int_equal(try_thinning(&scratch), 0);
    assert_files(&scratch, "1-2 3-3");
    assert_same(digest_all(scratch.path), before);
    remove_all(&scratch);
}

static void add_block(struct recording *recording, uint64_t second, enum op_sample_state state)
{
    struct op_encoder_sample block = {recording->threads[0],
                                      .event = 1,
                                      .stack = push(recording, 0, JIT + second % 4),
                                      .weight = second,
                                      .time = second * OP_SECOND,
                                      .state = state};
    assert_int_equal(op_encoder_sample(recording->encoder, &block), 0);
}

/* Each second allocates a block, which is freed 70 s later. */
static void the_live_heap_stays_the_same(void **state)
{
    (void)state;
    struct scratch_profile scratch = scratch_create();
    for (uint64_t first = 1; first < 200; first += 90) {
        struct recording recording = begin(&scratch);
        for (uint64_t second = first > 70 ? first - 70 : 1; second < first; second++)
            add_block(&recording, second, OP_STATE_STILL_ALLOCATED);
        for (uint64_t second = first; second < first + 90; second++) {
            add_block(&recording, second, OP_STATE_ALLOCATED);
            if (second > 70)
                add_block(&recording, second - 70, OP_STATE_FREED);
            end_slice(&recording, second);
        }
        finish(&recording);
    }
    struct digest before[5], allocated = digest_all(scratch.path);
    for (int round = 0; round < 2; round++) {
        for (uint64_t i = 0; i < OP_COUNT_OF(before); i++) {
            struct op_profile_visitor live = {.until = FIRST_MINUTE + i * MINUTE,
                                              .live_heap = true};
            struct digest found = digest_of(scratch.path, live);
            assert_int_equal(found.samples, i ? 70 : 39);
            if (round)
                assert_same(found, before[i]);
            before[i] = found;
        }
        assert_int_equal(try_thinning(&scratch), 0);
    }
    assert_files(&scratch, "1-1 2-2 3-3");
    assert_same(digest_all(scratch.path), allocated);
    remove_all(&scratch);
}

static void a_busy_minute_merges_only_pools_and_threads_that_moved(void **state)
{
    (void)state;
    struct scratch_profile scratch = scratch_create();
    struct recording recording = begin(&scratch);
    const char *const commands[] = {"pinned", "moving", "pool", "pool"};
    const uint32_t tids[] = {70, 71, 0, 0}, cpus[] = {0, OP_CPU_UNKNOWN, 2, 2};
    uint32_t threads[4];
    for (uint32_t i = 0; i < 4; i++)
        threads[i] = op_encoder_thread(recording.encoder, 1, 70 + i, commands[i], "/");
    for (uint32_t i = 0; i < 21000; i++) {
        struct op_encoder_sample one = {threads[i % 4], .cpu = i % 4 == 1 ? i % 3 : cpus[i % 4]};
        one.stack = push(&recording, push(&recording, 0, CODE + i / 200), CODE + i % 200);
        assert_int_equal(op_encoder_sample(recording.encoder, &one), 0);
    }
    end_slice(&recording, 1);
    finish(&recording);
    assert_int_equal(try_thinning(&scratch), 0);
    struct findings findings = read_profile(scratch.path, 0, 0);
    assert_int_equal(findings.samples, 21000);
    for (size_t i = 0; i < findings.counts.count; i++) {
        const struct found_count *found = &findings.counts.items[i];
        const struct op_profile_thread *thread = &findings.profile->threads.items[found->thread];
        size_t which = thread->tid ? thread->tid - 70 : 2;
        assert_string_equal(thread->command, commands[which]);
        assert_int_equal(thread->tid, tids[which]);
        assert_int_equal(found->cpu, cpus[which]);
    }
    findings_free(&findings);
    remove_all(&scratch);
}

static void young_and_open_segments_wait(void **state)
{
    (void)state;
    struct scratch_profile scratch = scratch_create();
    record_seconds(&scratch, 1, 10, 7);
    record_seconds(&scratch, 10, 20, 7);
    record_seconds(&scratch, 20, 99, 7);
    struct recording open = begin(&scratch);
    struct op_thinner thinner = {.after = 80 * OP_SECOND, .stop = &never};
    /* The oldest may wait for an eighth more. */
    assert_int_equal(op_thin_next(&thinner, scratch.folder, WALL + 99 * OP_SECOND, NULL), 0);
    assert_int_equal(op_thin_next(&thinner, scratch.folder, WALL + 100 * OP_SECOND, NULL), 1);
    assert_int_equal(op_thin_next(&thinner, scratch.folder, WALL + 100 * OP_SECOND, NULL), 0);
    assert_files(&scratch, "1-2 1 2 3 4");
    assert_int_equal(try_thinning(&scratch), 0);
    assert_files(&scratch, "1-3 4");
    finish(&open);
    assert_int_equal(try_thinning(&scratch), 0);
    record_seconds(&scratch, 1, 2, 8);
    assert_files(&scratch, "1-3 4-4 5");
    remove_all(&scratch);
}

static void count_line(void *lines, const char *line)
{
    const char *const reasons[] = {"2.opseg is not thinned, because it is damaged",
                                   "3.opseg is not thinned, because it holds something",
                                   "5.opseg is not thinned, because it is a link"};
    assert_in_range(*(size_t *)lines, 0, OP_COUNT_OF(reasons) - 1);
    assert_non_null(strstr(line, reasons[(*(size_t *)lines)++]));
}

static void what_cannot_be_kept_whole_is_left_as_it_is(void **state)
{
    (void)state;
    struct scratch_profile scratch = scratch_create();
    record_seconds(&scratch, 1, 10, 7);
    record_seconds(&scratch, 10, 20, 7);
    int fd = openat(scratch.folder, op_segment_name(2).text, O_WRONLY);
    assert_int_equal(pwrite(fd, "?", 1, 60), 1);
    close(fd);
    struct recording later = begin(&scratch);
    struct op_buffer frames = {0}, payload = {0};
    op_buffer_u8(&payload, 1);
    op_frame_stage(&frames, (enum op_frame_type)99, 0, &payload);
    op_buffer_free(&payload);
    write_frames(&later, &frames);
    finish(&later);
    record_seconds(&scratch, 20, 30, 7);
    assert_int_equal(symlinkat(op_segment_name(2).text, scratch.folder, op_segment_name(5).text),
                     0);

    struct digest before = digest_all(scratch.path);
    size_t lines = 0;
    struct op_thinner thinner = {.after = 1, .stop = &never};
    thinner.log = op_log_create(count_line, &lines);
    for (int round = 0; round < 5; round++)
        assert_int_equal(op_thin_next(&thinner, scratch.folder, UINT64_MAX, NULL), round < 2);
    assert_int_equal(lines, 3);
    op_log_destroy(thinner.log);
    op_thinner_free(&thinner);
    assert_int_equal(op_segments_tidy(scratch.folder, NULL), 0);
    assert_files(&scratch, "1-1 2 3 4-4 5");
    assert_same(digest_all(scratch.path), before);
    remove_all(&scratch);
}

/* Changes one byte of a frame's payload, and gives the frame a checksum that fits. */
static void change_one_byte(const struct scratch_profile *scratch, uint64_t *seed)
{
    struct op_buffer file = {0}, plain = {0}, changed = {0}, payload = {0};
    struct op_segment_name name = op_segment_name(1);
    assert_int_equal(op_read_file(scratch->folder, name.text, SIZE_MAX / 2, &file), 0);
    struct op_cursor in = op_cursor_over(file.data, file.size);
    op_buffer_put(&changed, op_cursor_bytes(&in, OP_SEGMENT_HEADER_SIZE), OP_SEGMENT_HEADER_SIZE);
    ZSTD_DCtx *zstd = ZSTD_createDCtx();
    uint64_t victim = 2 + test_random(seed) % 6;
    for (struct op_frame frame; op_frame_next(&in, &frame) == OP_FRAME_FOUND;) {
        assert_int_equal(op_frame_unpack(&frame, zstd, &plain), 0);
        op_buffer_clear(&payload);
        op_buffer_put(&payload, frame.payload.next, op_cursor_left(&frame.payload));
        if (!victim-- && payload.size)
            payload.data[test_random(seed) % payload.size] ^= (uint8_t)(1 << test_random(seed) % 8);
        frame.payload = op_cursor_over(payload.data, payload.size);
        if (frame.type != OP_FRAME_INDEX)
            op_frame_pack(&changed, &frame, NULL);
    }
    assert_int_equal(op_entry_publish(scratch->folder, name.text, changed.data, changed.size), 0);
    ZSTD_freeDCtx(zstd);
    struct op_buffer *buffers[] = {&file, &plain, &changed, &payload};
    for (size_t i = 0; i < OP_COUNT_OF(buffers); i++)
        op_buffer_free(buffers[i]);
}

static void a_malformed_segment_loses_no_sample(void **state)
{
    (void)state;
    int thinned = 0;
    for (uint64_t round = 0, seed = 1; round < 100; round++) {
        struct scratch_profile scratch = random_profile(round, 1);
        change_one_byte(&scratch, &seed);
        uint64_t samples = digest_all(scratch.path).samples;
        assert_int_equal(try_thinning(&scratch), 0);
        assert_int_equal(digest_all(scratch.path).samples, samples);
        thinned += faccessat(scratch.folder, op_segment_name(1).text, F_OK, 0) != 0;
        remove_all(&scratch);
    }
    assert_in_range(thinned, 10, 90);
}

/* Returns whether thinning got as far as this step. */
static bool interrupt_thinning(const struct scratch_profile *scratch, int step)
{
    pid_t child = fails_at_step ? 0 : fork();
    if (child) {
        int status;
        assert_int_equal(waitpid(child, &status, 0), child);
        assert_true(!status || (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL));
        return status;
    }
    steps_left = step;
    int status = try_thinning(scratch);
    bool was_reached = steps_left < 0;
    steps_left = -1;
    if (!fails_at_step)
        _exit(-status);
    assert_true(!status || (was_reached && status == -ENOSPC));
    return was_reached;
}

static void a_kill_or_a_full_disk_at_any_step_loses_and_doubles_nothing(void **state)
{
    (void)state;
    for (int round = 0; round < 2; round++) {
        fails_at_step = round;
        int step = 0;
        for (bool was_reached = true; was_reached; step++) {
            /* It replaces a thinned segment and two recorded ones. */
            struct scratch_profile scratch = scratch_create();
            struct random_recorder recorder = {0};
            record_randomly(&scratch, &recorder, 1);
            assert_int_equal(try_thinning(&scratch), 0);
            record_randomly(&scratch, &recorder, 2);
            OP_ARRAY_FREE(&recorder.operations);
            struct digest before = digest_all(scratch.path);

            was_reached = interrupt_thinning(&scratch, step);
            assert_same(digest_all(scratch.path), before);
            assert_int_equal(try_thinning(&scratch), 0);
            assert_files(&scratch, "1-3");
            assert_same(digest_all(scratch.path), before);
            remove_all(&scratch);
        }
        assert_in_range(step, 12, 40);
    }
}

static struct scratch_profile shared;

static void delete_first_segment(void)
{
    unlinkat(shared.folder, op_segment_name(1).text, 0);
}

static void samples_that_are_deleted_meanwhile_do_not_come_back(void **state)
{
    (void)state;
    shared = scratch_create();
    record_seconds(&shared, 1, 10, 7);
    record_seconds(&shared, 10, 20, 7);
    at_sync = delete_first_segment;
    assert_int_equal(try_thinning(&shared), 0);
    at_sync = NULL;
    assert_files(&shared, "2");
    remove_all(&shared);
}

static void thin_shared(void)
{
    at_stretch = NULL;
    assert_int_equal(try_thinning(&shared), 3);
    assert_files(&shared, "1-3 1 2 3");
}

static void a_report_that_is_under_way_keeps_its_segments(void **state)
{
    (void)state;
    shared = random_profile(1, 3);
    struct digest before = digest_all(shared.path);
    at_stretch = thin_shared;
    assert_same(digest_all(shared.path), before);
    assert_null(at_stretch);
    assert_int_equal(op_segments_tidy(shared.folder, NULL), 0);
    assert_files(&shared, "1-3");
    remove_all(&shared);
}

static void put_file(const struct scratch_profile *scratch, const char *name, off_t size)
{
    int fd = openat(scratch->folder, name, O_WRONLY | O_CREAT, 0600);
    assert_int_equal(ftruncate(fd, size), 0);
    close(fd);
}

static void retention_counts_every_file_and_deletes_the_needless_first(void **state)
{
    (void)state;
    struct scratch_profile scratch = scratch_create();
    const char *const names[] = {"0000000001-0000000002.opseg",
                                 "0000000001-0000000002.opidx",
                                 "0000000002.opseg",
                                 "0000000002.opidx",
                                 "0000000003.opseg",
                                 "0000000003.opidx",
                                 "0000000003.opseg.old",
                                 "0000000004.opseg",
                                 "0000000004.opidx",
                                 OP_DRAFT_NAME};
    for (size_t i = 0; i < OP_COUNT_OF(names); i++)
        put_file(&scratch, names[i], 100);
    assert_int_equal(op_segments_prune(scratch.folder, 900, 0, NULL), 0);
    assert_int_equal(op_segments_prune(scratch.folder, 899, 0, NULL), 1);
    assert_files(&scratch, "1-2.opidx 1-2 3.opidx 3 3.opseg.old 4.opidx 4 thinning.tmp");
    assert_int_equal(op_segments_prune(scratch.folder, 699, 0, NULL), 1);
    assert_files(&scratch, "3.opidx 3 3.opseg.old 4.opidx 4 thinning.tmp");
    assert_int_equal(op_segments_prune(scratch.folder, 1, 0, NULL), 1);
    put_file(&scratch, "0000000009.opidx", 1);
    assert_int_equal(op_segments_tidy(scratch.folder, NULL), 0);
    assert_files(&scratch, "3.opseg.old 4.opidx 4 thinning.tmp");
    remove_all(&scratch);
}

static void thinning_does_not_make_samples_younger(void **state)
{
    (void)state;
    struct scratch_profile scratch = scratch_create();
    record_seconds(&scratch, 1, 10, 7);
    const struct timespec long_ago[2] = {{1, 0}, {1, 0}};
    assert_int_equal(utimensat(scratch.folder, op_segment_name(1).text, long_ago, 0), 0);
    struct recording open = begin(&scratch);
    struct op_thinner thinner = {.after = 1, .stop = &never};
    assert_int_equal(op_thin_next(&thinner, scratch.folder, WALL, NULL), 1);
    assert_int_equal(op_segments_prune(scratch.folder, 0, DAY, NULL), 2);
    assert_files(&scratch, "2");
    finish(&open);
    remove_all(&scratch);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reports_on_whole_minutes_stay_the_same),
        cmocka_unit_test(a_minute_becomes_one_slice_and_gaps_stay),
        cmocka_unit_test(a_name_that_comes_after_thinning_still_lands),
        cmocka_unit_test(only_the_segments_of_one_recorder_are_joined),
        cmocka_unit_test(a_container_that_is_renamed_keeps_both_names),
        cmocka_unit_test(the_live_heap_stays_the_same),
        cmocka_unit_test(a_busy_minute_merges_only_pools_and_threads_that_moved),
        cmocka_unit_test(young_and_open_segments_wait),
        cmocka_unit_test(what_cannot_be_kept_whole_is_left_as_it_is),
        cmocka_unit_test(a_malformed_segment_loses_no_sample),
        cmocka_unit_test(a_kill_or_a_full_disk_at_any_step_loses_and_doubles_nothing),
        cmocka_unit_test(samples_that_are_deleted_meanwhile_do_not_come_back),
        cmocka_unit_test(a_report_that_is_under_way_keeps_its_segments),
        cmocka_unit_test(retention_counts_every_file_and_deletes_the_needless_first),
        cmocka_unit_test(thinning_does_not_make_samples_younger),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
