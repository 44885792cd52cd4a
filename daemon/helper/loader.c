#include "daemon/helper/loader.h"

#include "daemon/helper/client.h"
#include "daemon/helper/unmapped_files.h"
#include "libsession/write/encoder.h"
#include "libutil/clock.h"
#include "libutil/queue.h"
#include "libutil/quota.h"
#include "libutil/range_map.h"
#include "libutil/sort.h"
#include "libutil/table.h"
#include "libutil/text.h"

enum {
    /* The jobs that may wait. Past it, an order is refused and its caller tries again later. */
    QUEUE_LIMIT = 4096,
    /* A file's further executable segments are not stored. */
    SEGMENT_LIMIT = 64,
    /* A symbol at a larger offset is not remembered, so it is asked for and stored again. */
    OFFSET_BITS = 40,
    /* A file that changes during each of this many attempts to read it goes unnamed for now. */
    ATTEMPTS = 4,
};
/* The time that one user's files may take. While it is used up, their functions go unnamed. */
#define TIME_BURST (10 * OP_SECOND)
#define TIME_PER_SECOND (100 * OP_MILLISECOND)
/* The search for a debug file ends after this long, as when a file system hangs. */
#define DEBUG_SEARCH_TIME OP_SECOND

struct op_loader {
    struct op_loader_options options;
    struct op_opener *opener;
    _Atomic bool stopping;
    struct op_queue *queue;
    pthread_t thread;
    struct op_loader_client client;
    struct op_allowance time;

    /* What the current segment stores. If images are the same file, only the first gets names. */
    uint32_t segment;
    struct op_table image_by_identity; /* a file's first image */
    struct op_table image_with_names;  /* for each image, the first one of its file */
    struct op_range_map written;       /* the symbols' extents, by symbol_key() */
    struct op_shared any_symbol;       /* a dummy value for that map */
    struct op_buffer names;
};

struct job {
    enum op_loader_question question;
    struct op_names_order order;
    struct op_file *file;
    enum op_file_part part; /* for OP_LOADER_COPY */
    op_unwind_receiver *receive;
    void *context;
};

void op_names_order_free(struct op_names_order *order)
{
    for (size_t i = 0; i < order->wanted.count; i++) {
        op_file_release(order->wanted.items[i].file);
        OP_ARRAY_FREE(&order->wanted.items[i].offsets);
    }
    OP_ARRAY_FREE(&order->wanted);
}

/* Asks again if the sandbox needs the file opened, or finds that it has changed. */
static int ask_about_file(struct op_loader *loader, struct op_file *file,
                          struct op_loader_request request, const uint64_t *offsets,
                          struct op_file_state *state, struct op_cursor *answer)
{
    int status = -ESTALE;
    for (int attempt = 0; attempt < ATTEMPTS && (status == -ESTALE || status == -EBADF);
         attempt++) {
        bool found = op_file_borrow(file, attempt ? OP_BORROW_FRESH : OP_BORROW_AS_IT_IS, state);
        request.file = state->identity;
        request.file_is_mapped = state->mapped;
        request.file_is_watched = state->is_watched;
        status = found && (!attempt || state->fd >= 0)
                     ? op_loader_client_ask(&loader->client, &request, state->fd, offsets, answer)
                     : -ENOENT;
        op_file_give_back(file);
    }
    if (status == -EPIPE || status == -ETIMEDOUT)
        op_log(loader->options.log, "the loader %s on %s, whose functions go unnamed",
               status == -EPIPE ? "crashed" : "hung", file->seen.path);
    file->unusable = status == -EPIPE || status == -ETIMEDOUT || status == -ENOEXEC;
    return status;
}

/* `file` is NULL for the vdso. `state` tells which content of the file the answer is about. */
static int ask(struct op_loader *loader, struct op_file *file, struct op_loader_request request,
               const uint64_t *offsets, struct op_file_state *state, struct op_cursor *answer)
{
    *state = (struct op_file_state){.fd = -1};
    if (!file) {
        request.file_is_mapped = true;
        return op_loader_client_ask(&loader->client, &request, -1, offsets, answer);
    }
    if (file->unusable)
        return -ENOEXEC;
    uint64_t began = op_now();
    if (!op_allowance_is_left(&loader->time, file->user, began)) {
        op_log(loader->options.log,
               "some functions of %s go unnamed: the files of user %u take too long to read",
               file->seen.path, file->user);
        return -EBUSY;
    }
    int status = ask_about_file(loader, file, request, offsets, state, answer);
    op_allowance_spend(&loader->time, file->user, op_now() - began, began);
    return status;
}

/* Packs an image and an offset in it into one number, or returns 0 if they do not fit. */
static uint64_t symbol_key(uint64_t names_image, uint64_t offset)
{
    return names_image >> (64 - OFFSET_BITS) || offset >> OFFSET_BITS
               ? 0
               : names_image << OFFSET_BITS | offset;
}

static bool is_named(const struct op_loader *loader, uint32_t names_image, uint64_t offset)
{
    struct op_range_entry symbol;
    return op_range_map_find(&loader->written, symbol_key(names_image, offset), &symbol);
}

static void add_symbol(struct op_loader *loader, uint32_t names_image,
                       const struct op_symbol_def *symbol)
{
    if (is_named(loader, names_image, symbol->offset))
        return;
    uint64_t start = symbol_key(names_image, symbol->offset),
             end = symbol_key(names_image, symbol->offset + symbol->size);
    if (start && start < end)
        op_range_map_put(&loader->written, start, end, &loader->any_symbol);
    op_names_symbol(&loader->names, names_image, symbol);
}

/* Stores an image's facts, unless the segment has them. Returns the image that holds its names. */
static uint32_t describe_image(struct op_loader *loader, uint32_t image,
                               const struct op_file_identity *file,
                               const struct op_image_facts *facts)
{
    uint32_t names_image = (uint32_t)op_table_get(&loader->image_with_names, image, 0);
    if (names_image)
        return names_image;
    uint64_t key[] = {op_hash_pair(file->device, file->inode, 0),
                      op_hash_pair(file->changed, file->size, file->hash)};
    names_image = (uint32_t)op_table_get(&loader->image_by_identity, key[0], key[1]);
    if (names_image) {
        op_names_same_file(&loader->names, image, names_image);
    } else {
        names_image = image;
        op_table_put(&loader->image_by_identity, key[0], key[1], names_image);
        op_names_image(&loader->names, image, facts);
    }
    op_table_put(&loader->image_with_names, image, 0, names_image);
    return names_image;
}

static void take_names(struct op_loader *loader, const struct op_names_wanted *wanted,
                       const struct op_file_identity *file, struct op_cursor *answer)
{
    struct op_image_segment segments[SEGMENT_LIMIT];
    struct op_image_facts facts = {.build_id = op_cursor_string(answer),
                                   .file_size = file->size,
                                   .modified = file->modified,
                                   .segments = segments};
    for (uint64_t left = op_cursor_uleb(answer); left && !answer->failed; left--) {
        struct op_image_segment segment;
        segment.offset = op_cursor_uleb(answer);
        segment.size = op_cursor_uleb(answer);
        segment.address = op_cursor_uleb(answer);
        if (facts.segment_count < SEGMENT_LIMIT)
            segments[facts.segment_count++] = segment;
    }
    const struct op_mmap *seen = wanted->file ? &wanted->file->seen : NULL;
    if (answer->failed ||
        (seen && !op_hex_begins_with(facts.build_id, seen->build_id, seen->build_id_size)))
        return;
    uint32_t names_image = describe_image(loader, wanted->image, file, &facts);
    while (op_cursor_left(answer)) {
        struct op_symbol_def symbol = {0};
        symbol.offset = op_cursor_uleb(answer);
        symbol.size = op_cursor_uleb(answer);
        symbol.entry = op_cursor_uleb(answer);
        symbol.name = op_cursor_string(answer);
        if (!answer->failed)
            add_symbol(loader, names_image, &symbol);
    }
}

/* Most new addresses lie in a function that is named already. Returns whether any work is left. */
static bool drop_named(const struct op_loader *loader, struct op_names_wanted *wanted)
{
    uint32_t names_image = (uint32_t)op_table_get(&loader->image_with_names, wanted->image, 0);
    if (!names_image)
        return true;
    struct op_offsets *offsets = &wanted->offsets;
    size_t kept = 0;
    for (size_t i = 0; i < offsets->count; i++) {
        if (!is_named(loader, names_image, offsets->items[i]))
            offsets->items[kept++] = offsets->items[i];
    }
    return (offsets->count = kept) > 0;
}

static void name_file(struct op_loader *loader, struct op_names_wanted *wanted)
{
    OP_ARRAY_SORT(&wanted->offsets, op_compare_addresses);
    size_t done = 0;
    do {
        struct op_loader_request request = {
            .question = OP_LOADER_NAMES,
            .offset_count = OP_MIN(wanted->offsets.count - done, (size_t)OP_LOADER_OFFSET_LIMIT)};
        struct op_file_state state;
        struct op_cursor answer;
        if (ask(loader, wanted->file, request,
                request.offset_count ? wanted->offsets.items + done : NULL, &state, &answer) ||
            wanted->version < state.oldest_equal_version)
            return;
        take_names(loader, wanted, &state.identity, &answer);
        done += request.offset_count;
    } while (done < wanted->offsets.count);
}

static void name_kernel(struct op_loader *loader, const struct op_names_wanted *wanted)
{
    const struct op_kernel_text *text = loader->options.kernel;
    struct op_image_segment whole = {0, text->end - text->start, text->link_start};
    struct op_image_facts facts = {
        .build_id = text->build_id, .segments = &whole, .segment_count = 1};
    uint32_t names_image = describe_image(loader, wanted->image,
                                          &(struct op_file_identity){.device = UINT64_MAX}, &facts);
    for (size_t i = 0; i < wanted->offsets.count; i++) {
        struct op_elf_function function;
        if (text->function_at(text->kernel, text->start + wanted->offsets.items[i], &function))
            continue;
        struct op_symbol_def symbol = {.offset = function.start - text->start,
                                       .size = function.end - function.start,
                                       .entry = function.entry - text->start,
                                       .name = function.name};
        add_symbol(loader, names_image, &symbol);
    }
}

static void forget_segment(struct op_loader *loader)
{
    op_table_free(&loader->image_by_identity);
    op_table_free(&loader->image_with_names);
    op_range_map_free(&loader->written);
    op_buffer_free(&loader->names);
}

static void find_names(struct op_loader *loader, struct op_names_order *order)
{
    if (order->segment != loader->segment)
        forget_segment(loader);
    loader->segment = order->segment;
    for (size_t i = 0; i < order->wanted.count; i++) {
        if (!drop_named(loader, &order->wanted.items[i]))
            continue;
        if (order->wanted.items[i].type == OP_IMAGE_KERNEL)
            name_kernel(loader, &order->wanted.items[i]);
        else
            name_file(loader, &order->wanted.items[i]);
    }
    struct op_buffer frames = {0};
    op_names_frame(&loader->names, &frames);
    order->receive(order->context, frames);
}

/* Returns whether the sandbox has taken the file at `path` as the debug file of `image`. */
static bool offer_debug_file(struct op_loader *loader, struct op_file *image,
                             const struct op_file_identity *identity, const char *path)
{
    struct op_file *file = op_file_create_debug(image, path);
    if (!file)
        return false;
    struct op_loader_request request = {.question = OP_LOADER_DEBUG_FILE, .file = *identity};
    struct op_file_state state;
    struct op_cursor answer;
    bool is_taken = op_file_borrow(file, OP_BORROW_FRESH, &state) && state.fd >= 0 &&
                    !op_loader_client_ask(&loader->client, &request, state.fd, NULL, &answer);
    op_file_give_back(file);
    op_file_release(file);
    return is_taken;
}

static bool find_debug_file(struct op_loader *loader, struct op_file *image,
                            const struct op_file_identity *identity, const char *build_id,
                            const char *link)
{
    uint64_t began = op_now();
    bool is_found = false;
    char path[PATH_MAX];
    for (unsigned i = 0;
         !is_found && i < OP_DEBUG_FILE_PLACES && op_now() - began < DEBUG_SEARCH_TIME; i++)
        is_found = op_debug_file_path(i, image->seen.path, build_id, link, path) &&
                   offer_debug_file(loader, image, identity, path);
    op_allowance_spend(&loader->time, image->user, op_now() - began, began);
    return is_found;
}

/* The first table is kept, in case the image can no longer be opened for a better one. */
static void make_table(struct op_loader *loader, const struct job *job)
{
    struct op_loader_request request = {.question = OP_LOADER_UNWIND};
    struct op_file_state state;
    struct op_cursor answer = op_cursor_over(NULL, 0), better;
    struct op_buffer first = {0};
    int status = ask(loader, job->file, request, NULL, &state, &answer);
    struct op_cursor names = answer;
    bool has_build_id = *op_cursor_string(&names), has_link = *op_cursor_string(&names);
    if (!status && job->file && (has_build_id || has_link)) {
        op_buffer_put(&first, answer.next, op_cursor_left(&answer));
        names = answer = op_cursor_over(first.data, first.size);
        const char *build_id = op_cursor_string(&names), *link = op_cursor_string(&names);
        if (first.failed)
            status = -ENOMEM;
        else if (find_debug_file(loader, job->file, &state.identity, build_id, link) &&
                 !ask(loader, job->file, request, NULL, &state, &better))
            answer = better;
    }
    op_cursor_string(&answer);
    op_cursor_string(&answer);
    job->receive(job->context, status, answer.next, op_cursor_left(&answer));
    op_buffer_free(&first);
}

static void run_job(struct op_loader *loader, struct job *job)
{
    struct op_loader_request request = {.question = job->question};
    struct op_file_state state;
    struct op_cursor answer = op_cursor_over(NULL, 0);
    if (job->question == OP_LOADER_NAMES) {
        find_names(loader, &job->order);
    } else if (job->question == OP_LOADER_UNWIND) {
        make_table(loader, job);
    } else if (job->question == OP_LOADER_RECOGNISE) {
        int status = ask(loader, job->file, request, NULL, &state, &answer);
        job->receive(job->context, status, answer.next, op_cursor_left(&answer));
    } else if (!loader->stopping) { /* Otherwise the file may as well stay open to the end. */
        request.copy_names = job->part == OP_PART_CODE;
        request.copy_unwind = request.copy_names && loader->options.stacks;
        ask(loader, job->file, request, NULL, &state, &answer);
        op_file_copied(job->file, job->part);
    }
}

static void *run(void *context)
{
    struct op_loader *loader = context;
    for (struct job *job; (job = op_queue_pop(loader->queue, true));) {
        run_job(loader, job);
        op_names_order_free(&job->order);
        op_file_release(job->file);
        free(job);
    }
    return NULL;
}

static int enqueue(struct op_loader *loader, struct job job, bool wait)
{
    struct job *copy = malloc(sizeof *copy);
    if (!copy)
        return -ENOMEM;
    *copy = job;
    int status = op_queue_push(loader->queue, copy, wait);
    if (status)
        free(copy);
    return status;
}

int op_loader_order_names(struct op_loader *loader, struct op_names_order *order, bool wait)
{
    int status = enqueue(loader, (struct job){.question = OP_LOADER_NAMES, .order = *order}, wait);
    if (!status)
        *order = (struct op_names_order){0};
    return status;
}

static int enqueue_about_file(struct op_loader *loader, struct job job)
{
    op_file_retain(job.file);
    int status = enqueue(loader, job, false);
    if (status)
        op_file_release(job.file);
    return status;
}

int op_loader_order_unwind(struct op_loader *loader, struct op_file *file,
                           op_unwind_receiver *receive, void *context)
{
    struct job job = {OP_LOADER_UNWIND, .file = file, .receive = receive, .context = context};
    return enqueue_about_file(loader, job);
}

int op_loader_order_recognition(struct op_loader *loader, struct op_file *file,
                                op_unwind_receiver *receive, void *context)
{
    struct job job = {OP_LOADER_RECOGNISE, .file = file, .receive = receive, .context = context};
    return enqueue_about_file(loader, job);
}

static bool order_copy(void *loader, struct op_file *file, enum op_file_part part)
{
    return !enqueue_about_file(loader, (struct job){OP_LOADER_COPY, .file = file, .part = part});
}

struct op_opener *op_loader_opener(const struct op_loader *loader)
{
    return loader->opener;
}

static void destroy(struct op_loader *loader)
{
    op_opener_stop(loader->opener);
    op_loader_client_close(&loader->client);
    op_queue_destroy(loader->queue);
    op_allowance_free(&loader->time);
    forget_segment(loader);
    free(loader);
}

int op_loader_start(const struct op_loader_options *options, struct op_loader **result,
                    struct op_error *error)
{
    struct op_loader *loader = calloc(1, sizeof *loader);
    if (!loader)
        return op_fail_memory(error);
    loader->options = *options;
    loader->any_symbol.references = 1; /* It is never released. */
    loader->time = (struct op_allowance){.burst = TIME_BURST, .per_second = TIME_PER_SECOND};
    int status = op_loader_client_open(&loader->client, true, error);
    if (!status && !(loader->queue = op_queue_create(QUEUE_LIMIT)))
        status = op_fail_memory(error);
    struct op_opener_options opener = {options->root, options->log, order_copy, loader};
    if (!status && (status = op_opener_start(&opener, &loader->opener)
                                 ?: op_thread_start(&loader->thread, "op-loader", run, loader)))
        op_error_format(error, status, "cannot start a thread: %m");
    if (status)
        destroy(loader);
    else
        *result = loader;
    return status;
}

void op_loader_stop(struct op_loader *loader)
{
    if (!loader)
        return;
    loader->stopping = true;
    op_queue_close(loader->queue);
    pthread_join(loader->thread, NULL);
    destroy(loader);
}
