#include "libsession/read/pass.h"

#include <sched.h>
#include <unistd.h>

#include "libsession/read/decoder.h"
#include "libsession/read/digest_reader.h"
#include "libsession/read/workers.h"
#include "libutil/io.h"

enum {
    SHORT_RANGE = 8 << 20, /* bytes of segments */
    THREAD_LIMIT = 16,     /* more would only wait for the one that merges their results */
};

struct runner {
    const struct op_pass *pass;
    struct op_error *error;
    struct op_decoder decoder;
    struct op_digest_reader digests;
    OP_ARRAY(struct op_job) jobs;
    struct op_workers *workers;
    /* The summary that is open, and the offset of its dictionary that `digests` has, or 0. */
    const struct op_summary *summary;
    uint64_t dictionary;
    struct op_frame_file dictionary_file, file;
};

/* Takes the result of the digest reader, which leaves the error to its caller. */
static int explain(const struct runner *runner, int status)
{
    if (status == -ENOMEM)
        return op_fail_memory(runner->error);
    if (status != -EBADMSG)
        return status;
    if (runner->summary)
        op_summary_discard(runner->summary);
    return op_fail(runner->error, status,
                   "%s has a summary that is not valid; delete the files there that do not end "
                   "in " OP_SEGMENT_SUFFIX,
                   runner->pass->outline->path);
}

static int end_segment(struct runner *runner, const struct op_outlined_segment *segment,
                       const struct op_footprint *footprint)
{
    const struct op_pass *pass = runner->pass;
    const struct op_outline *outline = pass->outline;
    if (outline->visitor->progress)
        outline->visitor->progress(outline->visitor->context,
                                   (size_t)(segment - outline->segments.items) + 1,
                                   outline->segments.count);
    if (!pass->delivered)
        return 0;
    return explain(runner, op_digest_flush(&runner->digests))
               ?: pass->delivered(pass->context, segment, footprint);
}

static int leave_digest(struct runner *runner)
{
    int status = explain(runner, op_digest_flush(&runner->digests));
    runner->dictionary = 0;
    return status;
}

static int decode_here(struct runner *runner, const struct op_outlined_segment *segment,
                       const struct op_outlined_segment *next)
{
    return leave_digest(runner)
               ?: op_decode_segment(&runner->decoder, runner->pass->outline, segment, next,
                            runner->pass->sink, runner->error)
               ?: end_segment(runner, segment, &runner->decoder.ranges.footprint);
}

static int take_job(struct runner *runner, const struct op_job *job)
{
    if (job->status)
        return op_fail(runner->error, job->status, "%s", job->error.text);
    struct op_digest_reader *digests = &runner->digests;
    struct op_cursor dictionary = op_cursor_over(job->dictionary.data, job->dictionary.size);
    int status = explain(runner, op_digest_open(digests, dictionary, false));
    for (size_t i = 0; !status && i < job->count; i++) {
        struct op_cursor cells = op_cursor_over(job->cells[i].data, job->cells[i].size);
        status = explain(runner, op_digest_add(digests, cells))
                     ?: end_segment(runner, job->segments[i], &job->footprints[i]);
    }
    return status ? status : leave_digest(runner);
}

/* Returns false, and notes any damage, if the frame cannot be had. */
static bool read_frame(struct runner *runner, struct op_frame_file *file, uint64_t offset,
                       enum op_derived_frame type, struct op_frame *frame)
{
    file->fd = runner->file.fd;
    file->size = runner->file.size;
    int status = file->fd < 0 ? -ENOENT : op_frame_file_read(file, offset, type, frame);
    if (status == -EBADMSG)
        op_summary_discard(runner->summary);
    return !status;
}

static bool read_footprint(struct runner *runner, const struct op_summarized *stored,
                           struct op_footprint *footprint)
{
    struct op_frame frame;
    if (!read_frame(runner, &runner->file, stored->footprint, OP_DERIVED_FOOTPRINT, &frame))
        return false;
    int status = op_footprint_load(footprint, frame.payload);
    for (struct op_cursor in = op_cursor_over(stored->sources.data, stored->sources.size);
         !status && op_cursor_left(&in);)
        status = OP_ARRAY_APPEND(&footprint->sources, op_cursor_u64(&in));
    return !status;
}

/* Sets the runner's dictionary to the one at `offset`, or to 0 if that cannot be had. */
static int enter_volume(struct runner *runner, const struct op_summary *summary, uint64_t offset)
{
    if (summary == runner->summary && offset == runner->dictionary)
        return 0;
    int status = leave_digest(runner);
    if (summary != runner->summary) {
        op_close(&runner->file.fd);
        runner->summary = summary;
        op_summary_open(summary, &runner->file);
    }
    struct op_frame frame;
    if (!status &&
        read_frame(runner, &runner->dictionary_file, offset, OP_DERIVED_DICTIONARY, &frame) &&
        !op_digest_open(&runner->digests, frame.payload, summary->form == OP_SUMMARY_OF_STACKS))
        runner->dictionary = offset;
    return status;
}

/* Nothing is delivered before all the segment's frames have proved intact. */
static int take_summarized(struct runner *runner, const struct op_pass_item *item)
{
    const struct op_summary *summary = item->summary;
    const struct op_summarized *stored =
        &summary->segments[item->segment - summary->block.segments];
    int status = enter_volume(runner, summary, stored->dictionary);
    if (status)
        return status;
    struct op_footprint footprint = {0};
    struct op_frame cells;
    if (runner->dictionary &&
        (!runner->pass->delivered || read_footprint(runner, stored, &footprint)) &&
        read_frame(runner, &runner->file, stored->cells, OP_DERIVED_CELLS, &cells) &&
        op_digest_suits(runner->pass->sink->visitor, cells.payload))
        status = explain(runner, op_digest_add(&runner->digests, cells.payload))
                     ?: end_segment(runner, item->segment, &footprint);
    else
        status = decode_here(runner, item->segment, NULL);
    op_footprint_free(&footprint);
    return status;
}

static size_t count_cpus(void)
{
    cpu_set_t allowed;
    long count = sched_getaffinity(0, sizeof allowed, &allowed) ? sysconf(_SC_NPROCESSORS_ONLN)
                                                                : CPU_COUNT(&allowed);
    return (size_t)OP_MIN(OP_MAX(count, 1), THREAD_LIMIT);
}

/* A worker holds a whole segment's result. With the code of each step of hours, that is too much.
 */
static bool is_too_large_for_worker(const struct op_pass *pass, const struct op_pass_item *item)
{
    const struct op_profile_visitor *form = pass->form;
    return form && !item->summary && item->segment->name.thinned && form->step != OP_ONE_STEP &&
           !(form->omits & OP_WITHOUT_CODE);
}

/* The first item is never a worker's, because the calling thread has nothing else to do then. */
static void start_workers(struct runner *runner, const struct op_pass_item *items, size_t count)
{
    const struct op_pass *pass = runner->pass;
    struct op_read_method method = pass->outline->visitor->method;
    size_t threads = method.threads ? method.threads : count_cpus();
    uint64_t bytes = 0;
    size_t segments = 0;
    bool has_summary = false;
    for (size_t i = 0; i < count; i++) {
        if (i && is_too_large_for_worker(pass, &items[i]))
            return;
        has_summary |= items[i].summary != NULL;
        segments += i && !items[i].summary;
        bytes += i && !items[i].summary ? items[i].segment->size : 0;
    }
    /* A worker's result must be merged, which does not pay on a short range. */
    if (!pass->form || threads < 2 || !segments ||
        (!has_summary && bytes < SHORT_RANGE && !method.is_eager))
        return;
    size_t job_size = OP_MIN(segments / (4 * threads) + 1, OP_JOB_LIMIT);
    struct op_job *job = NULL;
    for (size_t i = 1; i < count; i++) {
        if (items[i].summary) {
            job = NULL;
            continue;
        }
        if ((!job || job->count == job_size) && !(job = OP_ARRAY_PUSH(&runner->jobs)))
            return;
        job->segments[job->count++] = items[i].segment;
    }
    runner->workers = op_workers_start(pass->outline, pass->form, pass->detail, runner->jobs.items,
                                       runner->jobs.count, threads);
}

int op_pass_run(const struct op_pass *pass, const struct op_pass_item *items, size_t count,
                struct op_error *error)
{
    struct runner runner = {pass, error, .digests.sink = pass->sink, .file.fd = -1};
    start_workers(&runner, items, count);
    /* With a `delivered` that may end the pass, or with one thread, nothing is loaded ahead. */
    bool reads_ahead =
        !runner.workers && !pass->delivered && pass->outline->visitor->method.threads != 1;
    int status = 0;
    for (size_t i = 0; !status && i < count;) {
        if (items[i].summary) {
            status = take_summarized(&runner, &items[i++]);
        } else if (!runner.workers || !i) {
            bool has_next = reads_ahead && i + 1 < count && !items[i + 1].summary;
            status = decode_here(&runner, items[i].segment, has_next ? items[i + 1].segment : NULL);
            i++;
        } else if (!(status = leave_digest(&runner))) {
            const struct op_job *job = op_workers_next(runner.workers);
            status = take_job(&runner, job);
            i += job->count;
        }
    }
    if (!status)
        status = leave_digest(&runner) ?: op_samples_end(&runner.decoder.samples);
    op_workers_stop(runner.workers);
    OP_ARRAY_FREE(&runner.jobs);
    op_close(&runner.file.fd);
    op_frame_file_free(&runner.file);
    op_frame_file_free(&runner.dictionary_file);
    op_digest_reader_free(&runner.digests);
    op_decoder_free(&runner.decoder);
    return status;
}
