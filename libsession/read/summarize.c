#include "libsession/read/summarize.h"

#include "libsession/read/digest_writer.h"
#include "libsession/read/pass.h"

enum {
    /* A dictionary with more stacks or symbols is ended, so that making it takes bounded memory. */
    STACK_LIMIT = 1 << 21,
    SYMBOL_LIMIT = 1 << 18,
    VOLUME_IS_FULL = 1
};

struct renewal {
    struct op_summary_writer file;
    struct op_digest_writer *digest;
    const atomic_bool *stop;
    size_t done; /* segments */
};

bool op_summary_lacks(const struct op_summary *summary, size_t place)
{
    const struct op_outlined_segment *segment = &summary->block.segments[place];
    /* A thinned segment is little else than its stacks, so a copy of them would only take space. */
    return segment->identity && !segment->failure && segment->span.last &&
           !(segment->name.thinned && summary->form == OP_SUMMARY_OF_STACKS) &&
           !summary->segments[place].cells && !summary->segments[place].is_left_out;
}

static int store_segment(void *context, const struct op_outlined_segment *segment,
                         const struct op_footprint *footprint)
{
    struct renewal *renewal = context;
    struct op_buffer cells = {0};
    bool is_clean = op_digest_writer_cells(renewal->digest, &cells);
    op_summary_add(&renewal->file, segment, is_clean ? &cells : NULL, footprint);
    op_buffer_free(&cells);
    renewal->done++;
    if (renewal->stop && *renewal->stop)
        return -ECANCELED;
    const struct op_profile *profile = op_digest_writer_sink(renewal->digest)->profile;
    return renewal->file.file.status || profile->stacks.count > STACK_LIMIT ||
                   profile->symbols.count > SYMBOL_LIMIT
               ? VOLUME_IS_FULL
               : 0;
}

static int write_volume(struct renewal *renewal, const struct op_summary *summary,
                        const struct op_pass_items *items, struct op_error *error)
{
    const struct op_profile_visitor *form = op_summary_visitor(summary->form);
    if (!(renewal->digest = op_digest_writer_create(form, OP_KEEP_SYMBOLS)))
        return op_fail_memory(error);
    struct op_pass pass = {summary->outline,
                           op_digest_writer_sink(renewal->digest),
                           form,
                           OP_KEEP_SYMBOLS,
                           store_segment,
                           renewal};
    int status =
        op_pass_run(&pass, items->items + renewal->done, items->count - renewal->done, error);
    struct op_buffer dictionary = {0};
    if (status >= 0) {
        op_digest_writer_dictionary(renewal->digest, &dictionary);
        op_summary_add_dictionary(&renewal->file, &dictionary);
    }
    op_buffer_free(&dictionary);
    op_digest_writer_destroy(renewal->digest);
    return OP_MIN(status, 0);
}

int op_summary_renew(struct op_summary *summary, const atomic_bool *stop, struct op_error *error)
{
    struct op_pass_items items = {0};
    if (OP_ARRAY_RESERVE(&items, summary->block.count))
        return op_fail_memory(error);
    for (size_t i = 0; i < summary->block.count; i++) {
        const struct op_summarized *stored = &summary->segments[i];
        if (stored->cells || stored->is_left_out || op_summary_lacks(summary, i))
            items.items[items.count++] =
                (struct op_pass_item){&summary->block.segments[i], stored->cells ? summary : NULL};
    }
    struct renewal renewal = {.stop = stop};
    int *written = &renewal.file.file.status, status = 0;
    op_summary_start(&renewal.file, summary);
    while (!status && !*written && renewal.done < items.count)
        status = write_volume(&renewal, summary, &items, error);
    OP_ARRAY_FREE(&items);
    *written = status ? status : *written;
    if (op_summary_finish(&renewal.file, summary))
        return status ? status
                      : op_fail(error, *written, "cannot write %s/%s: %m", summary->outline->path,
                                renewal.file.file.name.text);
    struct op_summary renewed = {summary->outline, summary->block, .form = summary->form};
    if (op_summary_load(&renewed))
        return op_fail_memory(error);
    op_summary_free(summary);
    *summary = renewed;
    return 0;
}

static int update(struct op_summary summary, const atomic_bool *stop, struct op_error *error)
{
    int status = op_summary_load(&summary) ? op_fail_memory(error) : 0;
    bool lacks_any = false;
    for (size_t i = 0; !status && i < summary.block.count; i++)
        lacks_any |= op_summary_lacks(&summary, i);
    if (lacks_any)
        status = op_summary_renew(&summary, stop, error);
    op_summary_free(&summary);
    return status == -EWOULDBLOCK || status == -ECANCELED ? 0 : status;
}

int op_summarize_folder(int folder, const char *path, const atomic_bool *stop,
                        struct op_error *error)
{
    const struct op_profile_visitor visitor = {.method = {OP_DERIVED_UPDATE, .threads = 1}};
    struct op_outline outline = {.visitor = &visitor, .path = path, .folder = folder};
    int status = op_outline_folder(&outline, error);
    for (enum op_summary_form form = 0; outline.writes_derived && form < OP_SUMMARY_FORMS; form++) {
        struct op_block block;
        for (size_t i = 0; !status && !(stop && *stop) && i < outline.segments.count;
             i += block.count) {
            block = op_block_at(&outline, i);
            status = update((struct op_summary){&outline, block, .form = form}, stop, error);
        }
    }
    op_outline_free(&outline);
    return status;
}
