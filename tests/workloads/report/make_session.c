/*
 * Writes one exact segment into a folder, from a script on stdin. Words are quoted as in a shell.
 *
 *   host NAME | model NAME MHZ | label KEY VALUE | stacks      these and the events come first
 *   epoch SECONDS                                              since 1970, in place of 1700000000
 *   event NAME PERIOD [DESCRIPTION [UNIT]]
 *   image TYPE PATH START END [BUILD_ID [SIZE MTIME]]          link address = address - START
 *   symbol ADDRESS SIZE [NAME]                                 in the last image
 *   thread PID TID APP [COMM [CGROUP]] | cpu N | count EVENT   for the samples that follow
 *   weight N                                                   of each of them, if PERIOD is 0
 *   line OFFSET DEPTH LINE FILE [FUNCTION]                     for the next range
 *   range START END NAME [IMAGE [FILE LINE]]                   in the last thread's process
 *   function NUMBER NAME [FILE LINE]                           in the last image, a runtime's,
 *                                                              at START + (NUMBER << 24) + a line
 *   state NUMBER                                               for the samples that follow
 *   container CGROUP NAME | notice PID TEXT
 *   sample COUNT ROOT... LEAF                                  ADDRESS[/inlined|/interpreter]
 *   counter KIND AMOUNT
 *   event-counter KIND AMOUNT                                  for the event of `count`
 *   idle SECONDS                                               so many slices without samples
 *   at SECONDS                                                 begins a slice, after the epoch
 */
#include <fcntl.h>
#include <unistd.h>

#include "cli/cli.h"
#include "libsession/write/encoder.h"
#include "libsession/write/segment.h"
#include "libutil/clock.h"

#define EPOCH (1700000000 * OP_SECOND)
#define BOOT (10 * OP_SECOND)

struct mapping {
    uint64_t start, end;
    uint32_t id, image;
    enum op_image_type type;
};

struct script {
    OP_ARRAY(const char **) lines; /* kept, as the run points into them */
    const char **words;
    int word_count;
    struct op_run_info run;
    OP_ARRAY(struct op_event_info) events;
    OP_ARRAY(struct op_label) labels;
    OP_ARRAY(struct mapping) mappings;
    struct op_encoder *encoder;
    struct op_buffer frames, names, line_table;
    struct op_encoder_sample sample;
    struct op_process_key process;
    uint64_t epoch, time, serial;
    bool sampled;
};

static bool is(const struct script *script, const char *verb)
{
    return script->words && strcmp(script->words[0], verb) == 0;
}

static const char *word(const struct script *script, int place, const char *otherwise)
{
    return place < script->word_count ? script->words[place] : otherwise;
}

static uint64_t number(const struct script *script, int place)
{
    return strtoull(word(script, place, "0"), NULL, 0);
}

static bool describe_run(struct script *script)
{
    if (is(script, "host")) {
        script->run.host = script->run.boot_id = word(script, 1, "");
    } else if (is(script, "model")) {
        script->run.cpu_model = word(script, 1, "");
        script->run.cpu_mhz = (uint32_t)number(script, 2);
    } else if (is(script, "epoch")) {
        script->epoch = number(script, 1) * OP_SECOND;
    } else if (is(script, "stacks")) {
        script->run.has_stacks = true;
    } else if (is(script, "label")) {
        *(struct op_label *)op_must(OP_ARRAY_PUSH(&script->labels)) =
            (struct op_label){word(script, 1, ""), word(script, 2, "")};
    } else if (is(script, "event")) {
        *(struct op_event_info *)op_must(OP_ARRAY_PUSH(&script->events)) =
            (struct op_event_info){.name = word(script, 1, ""),
                                   .period = number(script, 2),
                                   .description = word(script, 3, "an event"),
                                   .unit = word(script, 4, "events")};
    } else {
        return false;
    }
    return true;
}

static uint64_t offset_of(const struct mapping *mapping, uint64_t address)
{
    return mapping->type == OP_IMAGE_KERNEL ? address : address - mapping->start;
}

static void add_image(struct script *script)
{
    static const char *const types[] = {"file",        "kernel", "vdso",     "anon",
                                        "kernel-anon", "cut",    "imported", "interpreted",
                                        "compiled",    "marker"};
    struct mapping *mapping = op_must(OP_ARRAY_PUSH(&script->mappings));
    while (strcmp(types[mapping->type], word(script, 1, "")) != 0)
        if (++mapping->type == OP_COUNT_OF(types))
            op_die("unknown type of image");
    mapping->start = number(script, 3);
    mapping->end = number(script, 4);
    mapping->image = op_encoder_image(script->encoder, mapping->type, word(script, 2, ""));
    mapping->id = op_encoder_mapping(script->encoder, mapping->image, mapping->start, mapping->end,
                                     offset_of(mapping, mapping->start));
    const char *build_id = word(script, 5, "none");
    struct op_image_facts facts = {.build_id = strcmp(build_id, "none") != 0 ? build_id : NULL,
                                   .file_size = number(script, 6),
                                   .modified = number(script, 7) * OP_SECOND};
    op_names_image(&script->names, mapping->image, &facts);
}

static const struct mapping *mapping_at(const struct script *script, uint64_t address)
{
    for (size_t i = script->mappings.count; i--;)
        if (script->mappings.items[i].start <= address && address < script->mappings.items[i].end)
            return &script->mappings.items[i];
    op_die("no image holds %#jx", (uintmax_t)address);
}

static void add_symbol(struct script *script)
{
    const struct mapping *mapping = mapping_at(script, number(script, 1));
    uint64_t offset = offset_of(mapping, number(script, 1));
    struct op_symbol_def symbol = {.offset = offset,
                                   .entry = offset,
                                   .size = number(script, 2),
                                   .name = word(script, 3, NULL)};
    op_names_symbol(&script->names, mapping->image, &symbol);
}

static void add_thread(struct script *script)
{
    script->process = (struct op_process_key){(uint32_t)number(script, 1), 1};
    struct op_process_def process = {.key = script->process, .app = word(script, 3, "")};
    script->sample.thread = op_encoder_thread(
        script->encoder, op_encoder_process(script->encoder, &process), (uint32_t)number(script, 2),
        word(script, 4, "main"), word(script, 5, "/"));
}

static void add_range(struct script *script)
{
    struct op_range_op op = {
        .pid = script->process.pid,
        .time = script->time,
        .start = number(script, 1),
        .end = number(script, 2),
        .label = {.name = word(script, 3, ""),
                  .image = word(script, 4, OP_JIT_IMAGE),
                  .file = word(script, 5, NULL),
                  .line = (uint32_t)number(script, 6)},
        .details.lines = {script->line_table.data, script->line_table.size},
    };
    op_encoder_range(script->encoder, &op, script->process, ++script->serial, op.start,
                     op.end - op.start);
    op_buffer_clear(&script->line_table);
}

static void add_samples(struct script *script)
{
    struct op_encoder_sample sample = script->sample;
    for (int i = 2; i < script->word_count; i++) {
        const struct mapping *mapping = mapping_at(script, number(script, i));
        uint32_t marks = (strstr(script->words[i], "/inlined") ? OP_MARK_INLINED : 0) |
                         (strstr(script->words[i], "/interpreter") ? OP_MARK_INTERPRETER : 0);
        bool is_new;
        sample.stack = op_encoder_stack(script->encoder, sample.stack, mapping->id | marks,
                                        number(script, i), &is_new);
        if (mapping->type == OP_IMAGE_ANON)
            sample.time = script->time + 1;
    }
    for (uint64_t left = number(script, 1); left; left--)
        if (op_encoder_sample(script->encoder, &sample))
            op_die("out of memory");
    script->sampled = true;
}

static void end_slice(struct script *script)
{
    if (script->sampled && op_encoder_end_slice(script->encoder, script->time,
                                                script->time + OP_SECOND, &script->frames))
        op_die("out of memory");
    script->sampled = false;
}

static void obey(struct script *script)
{
    if (!script->encoder) {
        if (describe_run(script))
            return;
        script->run.events = script->events.items;
        script->run.event_count = script->events.count;
        script->run.labels = script->labels.items;
        script->run.label_count = script->labels.count;
        script->encoder =
            op_must(op_encoder_create(&script->run, (int64_t)((script->epoch ?: EPOCH) - BOOT)));
    }
    if (is(script, "image")) {
        add_image(script);
    } else if (is(script, "symbol")) {
        add_symbol(script);
    } else if (is(script, "function") && script->mappings.count) {
        op_names_function(&script->names, script->mappings.items[script->mappings.count - 1].image,
                          number(script, 1), word(script, 2, ""), word(script, 3, NULL),
                          (uint32_t)number(script, 4));
    } else if (is(script, "container")) {
        op_names_container(&script->names, word(script, 1, ""), word(script, 2, ""));
    } else if (is(script, "notice")) {
        op_names_notice(&script->names, (uint32_t)number(script, 1), word(script, 2, ""));
    } else if (is(script, "state")) {
        script->sample.state = (enum op_sample_state)number(script, 1);
    } else if (is(script, "thread")) {
        add_thread(script);
    } else if (is(script, "cpu")) {
        script->sample.cpu = (uint32_t)number(script, 1);
    } else if (is(script, "count")) {
        script->sample.event = (uint32_t)number(script, 1);
    } else if (is(script, "weight")) {
        script->sample.weight = number(script, 1);
    } else if (is(script, "line")) {
        struct op_range_line row = {(uint32_t)number(script, 1), (uint32_t)number(script, 2),
                                    (uint32_t)number(script, 3), word(script, 4, NULL),
                                    word(script, 5, NULL)};
        op_range_line_put(&script->line_table, &row);
    } else if (is(script, "range")) {
        add_range(script);
    } else if (is(script, "sample")) {
        add_samples(script);
    } else if (is(script, "counter")) {
        op_encoder_add_counter(script->encoder, number(script, 1), number(script, 2));
    } else if (is(script, "event-counter")) {
        op_encoder_add_event_counter(script->encoder, script->sample.event, number(script, 1),
                                     number(script, 2));
    } else if (is(script, "idle")) {
        for (uint64_t left = number(script, 1); left; left--, script->time += OP_SECOND) {
            op_encoder_keep_slice(script->encoder);
            script->sampled = true;
            end_slice(script);
        }
    } else if (is(script, "at")) {
        end_slice(script);
        script->time = BOOT + number(script, 1) * OP_SECOND;
    } else {
        op_die("unknown verb %s", word(script, 0, ""));
    }
}

static void write_segment(struct script *script, const char *path)
{
    struct op_segment *segment;
    struct op_error error;
    int folder = open(path, O_RDONLY | O_DIRECTORY);
    if (folder < 0 || !script->encoder)
        op_die("usage: make-session FOLDER <SCRIPT");
    end_slice(script);
    if (op_names_frame(&script->names, &script->frames))
        op_die("out of memory");
    if (op_segment_create(folder, &segment, &error) ||
        op_segment_append(segment, &script->frames, &error) || op_segment_close(segment, &error))
        op_die("%s", error.text);
    close(folder);
}

int main(int argc, char **argv)
{
    static struct script script = {
        .run = {.host = "box",
                .boot_id = "box",
                .kernel_release = "6.1.0",
                .architecture = "x86_64",
                .cpu_model = "Model T",
                .cpu_mhz = 1000},
        .sample.weight = 1,
        .time = BOOT,
    };
    for (char line[8192]; fgets(line, sizeof line, stdin);) {
        if (poptParseArgvString(line, &script.word_count, &script.words))
            continue;
        *(const char ***)op_must(OP_ARRAY_PUSH(&script.lines)) = script.words;
        obey(&script);
    }
    write_segment(&script, argc == 2 ? argv[1] : "");
    return EXIT_SUCCESS;
}
