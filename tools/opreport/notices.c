/* What stderr says beside a report: why its numbers may mislead, and what would improve them. */
#include <inttypes.h>

#include "cli/cli.h"
#include "cli/report/messages.h"
#include "libexport/report.h"
#include "libquery/filter.h"
#include "libruntime/runtimes.h"
#include "libutil/text.h"

static uint64_t count_truncated(const struct report *report)
{
    const struct op_profile *profile = report->query->profile;
    bool *cut = op_must(calloc(profile->stacks.count, sizeof *cut));
    for (size_t i = 1; i < profile->stacks.count; i++) {
        const struct op_profile_stack *stack = &profile->stacks.items[i];
        uint32_t image = profile->symbols.items[profile->frames.items[stack->frame].symbol].image;
        cut[i] = cut[stack->caller] || profile->images.items[image].type == OP_IMAGE_TRUNCATED;
    }
    uint64_t samples = 0;
    for (size_t i = 0; i < report->selection.counts.count; i++)
        if (cut[report->selection.counts.items[i].stack])
            samples += report->selection.counts.items[i].samples;
    free(cut);
    return samples;
}

static void tell_of_stacks(const struct report *report)
{
    static const struct op_cause causes[] = {
        {OP_COUNTER_CUT_STACK_COPY, "outran the copy of the stack (record with more --stack-size)"},
        {OP_COUNTER_CUT_NO_RULE, "met code without unwind data or frame pointer"},
        {OP_COUNTER_CUT_BAD_FRAME, "met a frame that cannot be a caller"},
        {OP_COUNTER_CUT_DEPTH, "reached the depth limit"},
        {OP_COUNTER_CUT_NO_TABLE, "came before their unwind table was ready"},
        {OP_COUNTER_CUT_SIGNAL_STACK, "ran in a signal handler on an alternate stack"},
    };
    if (!report->selection.has_stacks) {
        op_notice("this profile has no call stacks; record with operf -g or oprofiled --callgraph");
        return;
    }
    uint64_t truncated = count_truncated(report);
    if (!truncated)
        return;
    struct op_buffer text = {0};
    op_list_causes(report->selection.counters, causes, OP_COUNT_OF(causes), &text);
    op_notice("%" PRIu64 " %s (%.1f%%) %s truncated%s%s", truncated,
              truncated == 1 ? "stack" : "stacks", op_percent(truncated, report->selection.samples),
              truncated == 1 ? "is" : "are", text.size ? ". Of all processes' stacks, " : "",
              op_buffer_text(&text));
    op_buffer_free(&text);
}

static void tell_of_events(const struct report *report)
{
    const struct op_selected_event *first = report_event(report, 0);
    const struct op_selected_event *last =
        report_event(report, report->selection.columns.count - 1);
    if ((report->view->traits & VIEW_ONE_EVENT) && first != last)
        op_notice("this view shows one event, %s; choose another with event:%s", first->info.name,
                  last->info.name);
    for (size_t i = 0; i < report->selection.events.count; i++)
        if (report->selection.events.items[i].mixed_rates)
            op_notice(
                "%s was sampled at different rates; shares go by weight and are right, but the "
                "numbers of samples do not compare",
                report->selection.events.items[i].info.name);
}

/* Samples in one stretch of memory that nobody has named. */
struct unnamed {
    const struct op_profile_image *image;
    const char *app;
    uint64_t samples;
    uint64_t address; /* of one of them; 0 if the profile keeps none */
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

static void print_command(const struct report *report, const struct unnamed *code)
{
    uint64_t start = code->image->start, end = code->image->end;
    if (end - start > OP_RANGE_SIZE_LIMIT) {
        if (code->address > start + OP_RANGE_SIZE_LIMIT / 2)
            start = code->address - OP_RANGE_SIZE_LIMIT / 2;
        end = start + OP_MIN(end - start, OP_RANGE_SIZE_LIMIT);
    }
    struct op_buffer line = {0};
    op_buffer_printf(&line, "    echo \"add_mapping jit 0x%" PRIx64 " 0x%" PRIx64, start, end);
    if (code->image->type == OP_IMAGE_ANON)
        op_buffer_printf(&line, " pid=%" PRIu32, code->image->pid);
    op_buffer_printf(&line, "\" > ");
    put_shell_word(&line, report->selection.session_dir ? report->selection.session_dir : "DIR");
    op_output_text(stderr, op_buffer_text(&line));
    fputs("/oprofiled.ipc\n", stderr);
    op_buffer_free(&line);
}

static bool same_owner(const struct unnamed *a, const struct unnamed *b)
{
    return a->image->type == b->image->type &&
           (a->image->type == OP_IMAGE_KERNEL_ANON || a->image->pid == b->image->pid);
}

/* `codes` has the busiest first. Tells of the owner of the first, and empties its entries. */
static void tell_of_owner(const struct report *report, struct unnamed *codes, size_t count)
{
    uint64_t samples = 0;
    for (size_t i = 0; i < count; i++)
        samples += same_owner(codes, &codes[i]) ? codes[i].samples : 0;
    double percent = op_percent(samples, report->selection.samples);
    bool many = samples >= 5 && percent >= 2;
    const struct op_runtime *runtime = op_runtime_of_program(op_short_name(codes->app));
    if (many && codes->image->type == OP_IMAGE_KERNEL_ANON)
        op_notice("%.1f%% of the samples are in unnamed kernel code. While the profiler runs, "
                  "this names them:",
                  percent);
    else if (many && runtime)
        op_notice("%.1f%% of the samples are in unnamed generated code of %s (pid %" PRIu32
                  "). %s names its functions if you %s, or run it under operf --jit. While the "
                  "profiler runs, this gives them one name:",
                  percent, op_short_name(codes->app), codes->image->pid, runtime->name,
                  runtime->advice);
    else if (many)
        op_notice("%.1f%% of the samples are in unnamed generated code of %s (pid %" PRIu32
                  "). While the profiler runs, this names them:",
                  percent, op_short_name(codes->app), codes->image->pid);
    for (size_t i = 0, lines = 0; i < count; i++) {
        if (!same_owner(codes, &codes[i]))
            continue;
        if (many && lines < 4 && (!lines || codes[i].samples >= samples / 20)) {
            print_command(report, &codes[i]);
            lines++;
        }
        codes[i].samples = 0;
    }
}

static int compare_unnamed(const void *left, const void *right)
{
    const struct unnamed *a = left, *b = right;
    return a->samples != b->samples ? OP_COMPARE(b->samples, a->samples)
                                    : OP_COMPARE(a->image, b->image);
}

static void tell_of_unnamed_code(const struct report *report)
{
    const struct op_profile *profile = report->query->profile;
    struct unnamed *codes = op_must(calloc(profile->images.count, sizeof *codes));
    for (size_t i = 0; i < report->selection.counts.count; i++) {
        const struct op_count *count = &report->selection.counts.items[i];
        const struct op_profile_frame *frame =
            &profile->frames.items[profile->stacks.items[count->stack].frame];
        uint32_t id = profile->symbols.items[frame->symbol].image;
        const struct op_profile_image *image = &profile->images.items[id];
        if ((image->type == OP_IMAGE_ANON || image->type == OP_IMAGE_KERNEL_ANON) &&
            image->start < image->end)
            codes[id] = (struct unnamed){image, count->app, codes[id].samples + count->samples,
                                         frame->address};
    }
    size_t count = 0;
    for (size_t i = 0; i < profile->images.count; i++)
        if (codes[i].samples)
            codes[count++] = codes[i];
    qsort(codes, count, sizeof *codes, compare_unnamed);
    for (size_t i = 0, owners = 0; i < count && owners < 4; i++)
        if (codes[i].samples) {
            tell_of_owner(report, codes + i, count - i);
            owners++;
        }
    free(codes);
}

void report_notices(const struct report *report)
{
    const struct op_selection *selection = &report->selection;
    op_tell_of_session(&report->spec, selection, report->verbose);
    op_tell_of_loss(selection->counters, report->differential ? "new side: " : "");
    op_tell_of_loss(report->old.counters, "old side: ");
    tell_of_events(report);
    if (report->query_options.stacks &&
        (selection->has_stacks || !(report->view->traits & VIEW_SLICE)))
        tell_of_stacks(report);
    tell_of_unnamed_code(report);
}
