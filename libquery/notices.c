#include "libquery/notices.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "libquery/binaries.h"
#include "libquery/filter.h"
#include "libruntime/runtimes.h"
#include "libsession/format/shortfall.h"
#include "libutil/clock.h"

void op_notices_add(struct op_notices *notices, const char *format, ...)
{
    char *text;
    va_list arguments;
    va_start(arguments, format);
    if (OP_ARRAY_RESERVE(&notices->lines, notices->lines.count + 1) ||
        vasprintf(&text, format, arguments) < 0)
        notices->failed = true;
    else
        notices->lines.items[notices->lines.count++] = (struct op_notice_line){text, false};
    va_end(arguments);
}

void op_notices_free(struct op_notices *notices)
{
    for (size_t i = 0; i < notices->lines.count; i++)
        free(notices->lines.items[i].text);
    OP_ARRAY_FREE(&notices->lines);
}

struct cause {
    enum op_counter counter;
    const char *text;
};

/* Appends "3 TEXT; 5 TEXT" for the causes that occurred. */
static void list_causes(const uint64_t *counters, const struct cause *causes, size_t count,
                        struct op_buffer *text)
{
    for (size_t i = 0; i < count; i++)
        if (counters[causes[i].counter])
            op_buffer_printf(text, "%s%" PRIu64 " %s", text->size ? "; " : "",
                             counters[causes[i].counter], causes[i].text);
}

/* How to take fewer samples. --frequency has no effect on an event that was given a COUNT. */
static const char *advice_on_rate(const struct op_run_info *run)
{
    if (op_find_alloc_event(run) < run->event_count)
        return OP_HEAP_LOSS_ADVICE;
    size_t by_frequency = 0;
    for (size_t i = 0; i < run->event_count; i++) {
        if (strcmp(run->events[i].name, "off-cpu") == 0)
            return "record at a lower --frequency or, without BPF, with a smaller --stack-size";
        by_frequency += run->events[i].frequency != 0;
    }
    if (by_frequency == run->event_count)
        return "record at a lower --frequency";
    return by_frequency ? "record at a lower --frequency, and with a larger COUNT in --events"
                        : "record with a larger COUNT in --events, or a rarer event";
}

/* Adds where the samples, though none was lost, do not stand for all of the work. */
static void add_coverage(struct op_notices *notices, const struct op_selection *selection,
                         const char *side)
{
    char text[OP_SHORTFALL_SIZE];
    for (size_t i = 0; i < selection->events.count; i++) {
        const struct op_selected_event *event = &selection->events.items[i];
        if (op_describe_multiplexing(event->info.name, event->time_enabled, event->time_running,
                                     text))
            op_notices_add(notices, "%s%s", side, text);
    }
    if (op_describe_missed_cpu_time(selection->counters, text))
        op_notices_add(notices, "%s%s", side, text);
}

void op_notices_of_recording(struct op_notices *notices, const struct op_query *query,
                             const struct op_selection *selection, const char *side)
{
    const uint64_t *counters = selection->counters;
    const char *advice = advice_on_rate(&query->profile->runs.items[selection->run]);
    char overflow[128];
    snprintf(overflow, sizeof overflow, "did not fit the kernel's buffer (%s)", advice);
    const struct cause causes[] = {
        {OP_COUNTER_LOST_RING, overflow},
        {OP_COUNTER_LOST_MEMORY, "met a memory limit (see the session's log)"},
        {OP_COUNTER_LOST_DELETED, "were taken while the profile was being deleted or emptied"},
        {OP_COUNTER_LOST_WRITE,
         "could not be written (the disk was full, or the session's log names the cause)"},
    };
    struct op_buffer text = {0};
    list_causes(counters, causes, OP_COUNT_OF(causes), &text);
    if (op_samples_lost(counters))
        op_notices_add(notices, "%s%" PRIu64 " samples were lost: %s", side,
                       op_samples_lost(counters), op_buffer_text(&text));
    op_buffer_free(&text);
    if (counters[OP_COUNTER_LOST_RECORDS])
        op_notices_add(notices,
                       "%s%" PRIu64 " records of processes and mappings were lost, so some samples "
                       "may lack a name",
                       side, counters[OP_COUNTER_LOST_RECORDS]);
    if (counters[OP_COUNTER_THROTTLED])
        op_notices_add(notices,
                       "%sthe kernel throttled sampling %" PRIu64
                       " times, so busy moments count too "
                       "little; raise kernel.perf_event_max_sample_rate, or %s",
                       side, counters[OP_COUNTER_THROTTLED], advice);
    if (counters[OP_COUNTER_FILES_REFUSED])
        op_notices_add(notices,
                       "%sthe recorder ran out of file descriptors and could not open %" PRIu64
                       " mapped files, so their "
                       "code may lack names; raise its hard limit with ulimit -Hn or LimitNOFILE=",
                       side, counters[OP_COUNTER_FILES_REFUSED]);
    add_coverage(notices, selection, side);
}

void op_notices_of_stacks(struct op_notices *notices, const struct op_query *query,
                          const struct op_selection *selection)
{
    static const struct cause causes[] = {
        {OP_COUNTER_CUT_STACK_COPY,
         "outran the copy of the stack (record with a larger --stack-size, up to 64K; root gets up "
         "to 128K of a thread's own stack without it)"},
        {OP_COUNTER_CUT_NO_RULE, "met code without unwind data or frame pointer"},
        {OP_COUNTER_CUT_BAD_FRAME, "met a frame that cannot be a caller"},
        {OP_COUNTER_CUT_DEPTH, "reached the depth limit"},
        {OP_COUNTER_CUT_NO_TABLE, "came before their unwind table was ready"},
        {OP_COUNTER_CUT_SIGNAL_STACK, "continued on another stack, as a signal handler on an "
                                      "alternate stack does, or C code that Go calls"},
    };
    if (!selection->has_stacks) {
        op_notices_add(
            notices,
            "this profile has no call stacks; record with operf -g or oprofiled --callgraph");
        return;
    }
    const struct op_profile *profile = query->profile;
    bool *is_cut = calloc(profile->stacks.count, sizeof *is_cut);
    notices->failed |= !is_cut;
    for (size_t i = 1; is_cut && i < profile->stacks.count; i++) {
        const struct op_profile_stack *stack = &profile->stacks.items[i];
        uint32_t image = profile->symbols.items[profile->frames.items[stack->frame].symbol].image;
        is_cut[i] =
            is_cut[stack->caller] || profile->images.items[image].type == OP_IMAGE_TRUNCATED;
    }
    uint64_t truncated = 0;
    double percent = 0;
    for (size_t i = 0; is_cut && i < selection->counts.count; i++)
        if (is_cut[selection->counts.items[i].stack]) {
            truncated += selection->counts.items[i].samples;
            percent += op_count_percent(selection, &selection->counts.items[i]);
        }
    free(is_cut);
    if (!truncated)
        return;
    struct op_buffer text = {0};
    list_causes(selection->counters, causes, OP_COUNT_OF(causes), &text);
    op_notices_add(notices, "%" PRIu64 " %s (%.1f%%) %s truncated%s%s", truncated,
                   truncated == 1 ? "stack" : "stacks", percent, truncated == 1 ? "is" : "are",
                   text.size ? ". Of all processes' stacks, " : "", op_buffer_text(&text));
    op_buffer_free(&text);
}

/* Files that lack names or debug information are mentioned from this share of the samples on. */
#define NOTABLE_PERCENT 10

typedef bool sample_test(struct op_query *query, const struct op_function *leaf);

/*
 * Returns an array, which the caller frees, of each image's share of the samples that fell in a
 * file or the kernel and pass the test. One more item holds their sum. Returns NULL without memory.
 */
static double *shares_by_image(struct op_query *query, const struct op_selection *selection,
                               sample_test *passes)
{
    const struct op_profile *profile = query->profile;
    double *shares = calloc(profile->images.count + 1, sizeof *shares);
    for (size_t i = 0; shares && i < selection->counts.count; i++) {
        const struct op_count *count = &selection->counts.items[i];
        uint32_t frame = profile->stacks.items[count->stack].frame;
        uint32_t image = profile->symbols.items[profile->frames.items[frame].symbol].image;
        enum op_image_type type = profile->images.items[image].type;
        if ((type == OP_IMAGE_FILE || type == OP_IMAGE_KERNEL) &&
            passes(query, &query->functions.items[op_query_leaf(query, count->stack)])) {
            shares[image] += op_count_percent(selection, count);
            shares[profile->images.count] += op_count_percent(selection, count);
        }
    }
    return shares;
}

/* The larger comes first. Shares that differ only by the order of their additions are equal. */
static int compare_shares(double a, double b)
{
    return a > b + 1e-9 ? -1 : b > a + 1e-9;
}

static uint32_t largest_share(const struct op_profile *profile, const double *shares)
{
    const struct op_profile_image *images = profile->images.items;
    uint32_t largest = 0;
    for (uint32_t i = 1; i < profile->images.count; i++)
        if ((compare_shares(shares[i], shares[largest])
                 ?: strcmp(images[i].path, images[largest].path)) < 0)
            largest = i;
    return largest;
}

static bool lacks_lines(struct op_query *query, const struct op_function *leaf)
{
    return !op_query_locate_function(query, (uint32_t)(leaf - query->functions.items)).file;
}

void op_notices_of_inlining(struct op_notices *notices, struct op_query *query,
                            const struct op_selection *selection)
{
    size_t count = query->profile->images.count;
    double *shares = shares_by_image(query, selection, lacks_lines);
    notices->failed |= !shares;
    if (shares && shares[count] >= NOTABLE_PERCENT)
        op_notices_add(notices,
                       "%.1f%% of the samples are in code without debug information, most of all "
                       "in %s, so --inline cannot show what is inlined there; build it with -g, or "
                       "install its debug package",
                       shares[count],
                       query->profile->images.items[largest_share(query->profile, shares)].path);
    free(shares);
}

static bool lacks_name(struct op_query *query, const struct op_function *leaf)
{
    (void)query;
    return !leaf->named;
}

static void explain_unnamed(struct op_query *query, uint32_t id, struct op_buffer *text)
{
    const struct op_profile_image *image = &query->profile->images.items[id];
    if (image->type == OP_IMAGE_KERNEL) {
        op_buffer_printf(text, "the recorder found no symbols for it; /proc/kallsyms hides their "
                               "addresses from most users, so record as root");
        return;
    }
    const struct op_binary *binary = op_query_binary(query, id);
    if (binary && binary->source &&
        (op_source_debug_path(binary->source) || op_source_has_lines(binary->source))) {
        op_buffer_printf(text, "even its debug information has no symbol there; opannotate -a "
                               "shows the instructions");
        return;
    }
    if (binary && binary->source)
        op_buffer_printf(text, "it is stripped; install its debug package (-dbgsym or -debuginfo), "
                               "or give the folder of an unstripped copy with -p");
    else
        op_buffer_printf(text,
                         "it %s; give the folder of the sampled build's debug file or unstripped "
                         "copy with -p",
                         binary && binary->replaced
                             ? "was stripped, and has been rebuilt or replaced since it was sampled"
                             : "was stripped, and cannot be read here");
#ifdef HAVE_DEBUGINFOD
    const char *servers = secure_getenv("DEBUGINFOD_URLS");
    if (image->build_id)
        op_buffer_printf(text,
                         servers && *servers
                             ? ". The servers in DEBUGINFOD_URLS gave nothing for build id %s"
                             : ". A debuginfod server may have build id %s: set DEBUGINFOD_URLS",
                         image->build_id);
#endif
}

void op_notices_of_unnamed_files(struct op_notices *notices, struct op_query *query,
                                 const struct op_selection *selection)
{
    size_t count = query->profile->images.count;
    double *shares = shares_by_image(query, selection, lacks_name);
    notices->failed |= !shares;
    /* It names the three files with the most, and leaves out those that hardly matter. */
    for (int told = 0; shares && shares[count] >= NOTABLE_PERCENT && told < 3; told++) {
        uint32_t id = largest_share(query->profile, shares);
        if (told && shares[id] < shares[count] / 5)
            break;
        struct op_buffer cause = {0};
        explain_unnamed(query, id, &cause);
        op_notices_add(notices, "%.1f%% of the samples are in unnamed code of %s: %s", shares[id],
                       query->profile->images.items[id].path, op_buffer_text(&cause));
        notices->failed |= cause.failed;
        op_buffer_free(&cause);
        shares[id] = 0;
    }
    free(shares);
}

/* Samples in one stretch of memory that nobody has named. */
struct unnamed {
    const struct op_profile_image *image;
    const char *app;
    uint64_t samples;
    double percent;
    uint64_t address; /* the highest of theirs; 0 if the profile keeps none */
};

static void put_shell_word(struct op_buffer *line, const char *word)
{
    static const char plain[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789/._-+";
    const char *quote = word[strspn(word, plain)] ? "'" : "";
    op_buffer_printf(line, "%s", quote);
    for (; *word; word++)
        if (*word == '\'')
            op_buffer_printf(line, "'\\''");
        else
            op_buffer_u8(line, (uint8_t)*word);
    op_buffer_printf(line, "%s", quote);
}

/* The pipe refuses a vast range, so such a range is narrowed to the part around a sample. */
static void add_command(struct op_notices *notices, const struct op_selection *selection,
                        const struct unnamed *code)
{
    uint64_t start = code->image->start, end = code->image->end;
    if (end - start > OP_RANGE_SIZE_LIMIT) {
        if (code->address > start + OP_RANGE_SIZE_LIMIT / 2)
            start = code->address - OP_RANGE_SIZE_LIMIT / 2;
        end = start + OP_MIN(end - start, OP_RANGE_SIZE_LIMIT);
    }
    struct op_buffer line = {0};
    op_buffer_printf(&line, "echo \"add_mapping jit 0x%" PRIx64 " 0x%" PRIx64, start, end);
    if (code->image->type == OP_IMAGE_ANON)
        op_buffer_printf(&line, " pid=%" PRIu32, code->image->pid);
    op_buffer_printf(&line, "\" > ");
    put_shell_word(&line, selection->session_dir ? selection->session_dir : "DIR");
    op_notices_add(notices, "%s/oprofiled.ipc", op_buffer_text(&line));
    notices->failed |= line.failed;
    if (!notices->failed)
        notices->lines.items[notices->lines.count - 1].is_command = true;
    op_buffer_free(&line);
}

static bool same_owner(const struct unnamed *a, const struct unnamed *b)
{
    return a->image->type == b->image->type &&
           (a->image->type == OP_IMAGE_KERNEL_ANON || a->image->pid == b->image->pid);
}

/*
 * Adds the notice for the process (or the kernel) that owns the first and busiest of `codes`, with
 * at most four commands. It empties that owner's entries, so that each owner is reported once.
 */
static void add_owner(struct op_notices *notices, const struct op_selection *selection,
                      struct unnamed *codes, size_t count)
{
    uint64_t samples = 0;
    double percent = 0;
    for (size_t i = 0; i < count; i++)
        if (same_owner(codes, &codes[i])) {
            samples += codes[i].samples;
            percent += codes[i].percent;
        }
    bool many = samples >= 5 && percent >= 2;
    const struct op_runtime *runtime = op_runtime_of_program(op_short_name(codes->app));
    if (many && codes->image->type == OP_IMAGE_KERNEL_ANON)
        op_notices_add(notices,
                       "%.1f%% of the samples are in unnamed kernel code. While the profiler runs, "
                       "this names them:",
                       percent);
    else if (many && runtime)
        op_notices_add(notices,
                       "%.1f%% of the samples are in unnamed generated code of %s (pid %" PRIu32
                       "). %s%s names its functions if you %s, or run it under operf --jit. While "
                       "the profiler runs, this gives them one name:",
                       percent, op_short_name(codes->app), codes->image->pid,
                       runtime->needs_switch ? ""
                                             : "The recorder normally reads the names from the "
                                               "process; its notices and opcontrol --status say "
                                               "what keeps it from that. As a fallback, ",
                       runtime->name, runtime->advice);
    else if (many)
        op_notices_add(notices,
                       "%.1f%% of the samples are in unnamed generated code of %s (pid %" PRIu32
                       "). While the profiler runs, this names them:",
                       percent, op_short_name(codes->app), codes->image->pid);
    for (size_t i = 0, lines = 0; i < count; i++) {
        if (!same_owner(codes, &codes[i]))
            continue;
        if (many && lines < 4 && (!lines || codes[i].percent >= percent / 20)) {
            add_command(notices, selection, &codes[i]);
            lines++;
        }
        codes[i].samples = 0;
    }
}

static int compare_unnamed(const void *left, const void *right)
{
    const struct unnamed *a = left, *b = right;
    return compare_shares(a->percent, b->percent) ?: strcmp(a->image->path, b->image->path);
}

void op_notices_of_unnamed_code(struct op_notices *notices, const struct op_query *query,
                                const struct op_selection *selection)
{
    const struct op_profile *profile = query->profile;
    struct unnamed *codes = calloc(profile->images.count, sizeof *codes);
    notices->failed |= !codes;
    if (!codes)
        return;
    for (size_t i = 0; i < selection->counts.count; i++) {
        const struct op_count *count = &selection->counts.items[i];
        const struct op_profile_frame *frame =
            &profile->frames.items[profile->stacks.items[count->stack].frame];
        uint32_t id = profile->symbols.items[frame->symbol].image;
        const struct op_profile_image *image = &profile->images.items[id];
        if ((image->type == OP_IMAGE_ANON || image->type == OP_IMAGE_KERNEL_ANON) &&
            image->start < image->end)
            codes[id] =
                (struct unnamed){image, count->group->app, codes[id].samples + count->samples,
                                 codes[id].percent + op_count_percent(selection, count),
                                 OP_MAX(codes[id].address, frame->address)};
    }
    size_t count = 0;
    for (size_t i = 0; i < profile->images.count; i++)
        if (codes[i].samples)
            codes[count++] = codes[i];
    qsort(codes, count, sizeof *codes, compare_unnamed);
    for (size_t i = 0, owners = 0; i < count && owners < 4; i++)
        if (codes[i].samples) {
            add_owner(notices, selection, codes + i, count - i);
            owners++;
        }
    free(codes);
}
