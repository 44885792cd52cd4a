#include "daemon/runtimes/runtimes.h"

#include <inttypes.h>

#include "daemon/helper/memory_reader.h"
#include "daemon/runtimes/reporting.h"
#include "libutil/clock.h"

enum {
    /* The requests with the sandbox at one time. Further processes wait for their turn. */
    JOB_LIMIT = 32,
    /* The runtimes' mappings in one process. Further ones are ignored. */
    RUNTIMES_PER_PROCESS = 4,
};
/* The memory for descriptions of code. Past it, new functions go unnamed until old ones expire. */
#define DESCRIPTION_BYTES ((uint64_t)256 << 20)
/* A description that no sample has used for this long is forgotten; sooner if memory is short. */
#define DESCRIPTION_LIFETIME (300 * OP_SECOND)
#define SHORT_LIFETIME (2 * OP_SECOND)
#define EXPIRY_INTERVAL (30 * OP_SECOND)
/* A process that is still starting is tried at growing intervals for this long. After that it is
 * tried once a second, and only while it is sampled. */
#define STARTING_TIME (5 * OP_SECOND)
/* A fork that is sampled within this time of being noticed may have lost frames to that delay. */
#define YOUNG_TIME (100 * OP_MILLISECOND)
/* The sooner a stepper's question follows its sample, the less can have changed. So the rings are
 * drained at the first interval while such a process is sampled, and at the second while one runs.
 */
#define BUSY_INTERVAL (15 * OP_MILLISECOND)
#define IDLE_INTERVAL (100 * OP_MILLISECOND)

struct job {
    struct op_memory_job memory;
    struct op_followed *followed; /* a reference */
    struct op_questions questions;
};

struct op_runtimes {
    struct op_runtimes_options options;
    struct op_recogniser recogniser;
    struct op_runtime_notices notices;
    struct op_memory_reader *reader;
    struct op_queue *done;
    size_t jobs;
    struct job *early_job; /* finished, but at a time that the records have not reached yet */

    struct op_followed_list all;           /* holds a reference to each */
    OP_ARRAY(struct op_followed *) listed; /* references to those that need a job */
    struct op_quota memory;
    uint64_t generation;
    uint64_t next_sweep, next_expiry;
    bool has_steppers, has_changed;
    uint64_t stepper_sampled_at;
};

static uint64_t now(const struct op_runtimes *runtimes)
{
    return runtimes->options.processes->now;
}

static void destroy_followed(struct op_shared *shared)
{
    struct op_followed *followed = (struct op_followed *)shared;
    op_descriptions_free(&followed->descriptions);
    op_shared_release(followed->reason);
    op_shared_release(followed->image);
    op_shared_release(followed->process);
    free(followed);
}

static void list(struct op_runtimes *runtimes, struct op_followed *followed)
{
    struct op_followed **slot = followed->is_listed ? NULL : OP_ARRAY_PUSH(&runtimes->listed);
    if (slot) {
        *slot = op_shared_retain(followed);
        followed->is_listed = true;
    }
}

static void stop_walking(const struct op_runtimes *runtimes, struct op_followed *followed)
{
    if (!followed->is_walked)
        return;
    followed->is_walked = false;
    /* A later process with this pid may already have taken the entry over. */
    uint32_t pid = followed->process->key.pid;
    const struct op_process *newest = op_processes_get(runtimes->options.processes, pid);
    if (!newest || !newest->runtime || !newest->runtime->is_walked)
        op_bpf_frames_forget(runtimes->options.bpf, pid);
}

static void set_state(struct op_runtimes *runtimes, struct op_followed *followed,
                      enum op_follow_state state, const char *reason)
{
    if (state == OP_REFUSED)
        stop_walking(runtimes, followed);
    followed->state = state;
    followed->replies++;
    op_shared_text_set(&followed->reason, reason, strlen(reason));
    runtimes->has_changed = true;
}

static void unlink_from_process(struct op_followed *followed)
{
    struct op_followed **link = &followed->process->runtime;
    while (*link != followed)
        link = &(*link)->next;
    *link = followed->next;
}

static void drop(struct op_runtimes *runtimes, struct op_followed *followed)
{
    stop_walking(runtimes, followed);
    unlink_from_process(followed);
    TAILQ_REMOVE(&runtimes->all, followed, link);
    followed->is_dropped = runtimes->has_changed = true;
    op_shared_release(followed);
}

/* The attachment has been set. */
static void follow(struct op_runtimes *runtimes, struct op_followed *followed)
{
    struct op_process *process = followed->process;
    if (op_followed_in(process)) {
        set_state(runtimes, followed, OP_REFUSED, "another runtime in its process is followed");
        return;
    }
    if (op_inspector_of(followed)->walk) {
        struct op_walk_target target = {followed->generation, followed->language,
                                        followed->attachment.layout};
        if (op_bpf_frames_follow(runtimes->options.bpf, process->key.pid, &target)) {
            set_state(runtimes, followed, OP_REFUSED, "too many interpreters run at once");
            return;
        }
        followed->is_walked = true;
    } else {
        runtimes->has_steppers = true;
    }
    unlink_from_process(followed);
    followed->next = process->runtime;
    process->runtime = followed;
    set_state(runtimes, followed, OP_FOLLOWED, "");
}

/* Returns why it is of no use to attach, or NULL. */
static const char *find_obstacle(const struct op_runtimes *runtimes, struct op_followed *followed)
{
    const struct op_runtimes_options *options = &runtimes->options;
    const struct op_recognition *found = &followed->image->found;
    bool needs_bpf = op_inspector_of(followed)->walk;
    if (!(options->languages >> followed->language & 1)) {
        followed->is_by_choice = true;
        return "--runtimes leaves it out";
    }
    if (needs_bpf && !options->bpf) {
        /* Some script runs on every machine, so a recording of all of it would always say this. */
        followed->is_by_choice = !options->has_chosen_processes;
        return "its functions show only in call graphs, so record with --callgraph";
    }
    if (found->status)
        return found->reason.text;
    return needs_bpf ? op_bpf_frames_problem(options->bpf) : NULL;
}

/* Returns NULL if the process has this runtime already, or too many. */
static struct op_followed *add(struct op_runtimes *runtimes, struct op_process *process,
                               struct op_runtime_image *image, uint64_t bias, uint64_t code_address)
{
    struct op_followed **link = &process->runtime;
    for (size_t count = 1; *link; link = &(*link)->next, count++) {
        if (count == RUNTIMES_PER_PROCESS ||
            ((*link)->language == image->found.language &&
             ((*link)->bias == bias || (*link)->state == OP_FOLLOWED)))
            return NULL;
    }
    struct op_followed *followed = malloc(sizeof *followed);
    if (!followed)
        return NULL;
    *followed = (struct op_followed){
        .shared = {1, destroy_followed},
        .process = op_shared_retain(process),
        .image = op_shared_retain(image),
        .language = image->found.language,
        .bias = bias,
        .code_address = code_address,
        .generation = ++runtimes->generation,
        .descriptions = {.quota = &runtimes->memory,
                         .user = process->user,
                         .have_cookies = op_languages[image->found.language].inspector->walk},
        .sampled_tid = process->key.pid,
        .found_at = op_now()};
    memcpy(followed->attachment.version, image->found.file.version, OP_VERSION_SIZE);
    TAILQ_INSERT_TAIL(&runtimes->all, followed, link);
    runtimes->has_changed = true;
    return *link = followed;
}

static void begin_attaching(struct op_runtimes *runtimes, struct op_followed *followed)
{
    const char *obstacle = find_obstacle(runtimes, followed);
    if (obstacle)
        set_state(runtimes, followed, OP_REFUSED, obstacle);
    else
        list(runtimes, followed);
}

/* Has the next changes to processes read soon, since more runtimes are likely to start. */
static void note_urgency(const struct op_runtimes *runtimes)
{
    runtimes->options.processes->images->last_urgent = now(runtimes);
}

static void on_runtime_found(void *context, struct op_process *process,
                             const struct op_mapping *mapping, struct op_runtime_image *image)
{
    const struct op_recognition *found = &image->found;
    uint64_t mapped_end = mapping->offset + (mapping->end - mapping->start);
    for (size_t i = 0; i < OP_COUNT_OF(found->segments); i++) {
        const struct op_elf_segment *segment = &found->segments[i];
        /* V8 maps a part from the middle of its code a second time, which is no second runtime. */
        if (segment->offset >= mapped_end || segment->offset < mapping->offset)
            continue;
        uint64_t bias = mapping->start - mapping->offset + segment->offset - segment->address;
        struct op_followed *followed = add(context, process, image, bias, mapping->start);
        if (followed) {
            note_urgency(context);
            begin_attaching(context, followed);
        }
        return;
    }
}

static void on_mapping(void *context, uint32_t pid, uint64_t time, const struct op_mmap *mmap)
{
    struct op_runtimes *runtimes = context;
    struct op_process *process = op_processes_running(runtimes->options.processes, pid);
    struct op_range_entry entry;
    (void)time;
    if (process && op_range_map_find(&process->space.mappings, mmap->start, &entry))
        op_recogniser_add(&runtimes->recogniser, process, entry.value);
}

/* A child has its parent's memory, so it is followed from its first sample on. */
static void inherit(struct op_runtimes *runtimes, struct op_process *child,
                    const struct op_process *parent)
{
    for (const struct op_followed *from = parent->runtime; from; from = from->next) {
        struct op_followed *to = add(runtimes, child, from->image, from->bias, from->code_address);
        if (to && from->state == OP_FOLLOWED) {
            to->attachment = from->attachment;
            follow(runtimes, to);
        } else if (to) {
            begin_attaching(runtimes, to);
        }
    }
    /* One of the parent's files may yet turn out to be a runtime. */
    struct op_range_entry entry = {.start = UINT64_MAX};
    while (!child->runtime && op_recogniser_is_busy(&runtimes->recogniser) &&
           op_range_map_last_in(&child->space.mappings, 0, entry.start, &entry))
        op_recogniser_add(&runtimes->recogniser, child, entry.value);
}

/* What is known of its code stays until it has retired and none of its samples waits. */
static void note_end(struct op_runtimes *runtimes, struct op_followed *followed)
{
    runtimes->has_changed |= followed->descriptions.unreadable_until != UINT64_MAX;
    followed->descriptions.unreadable_until = UINT64_MAX;
    stop_walking(runtimes, followed);
}

static void on_process(void *context, const struct op_process_news *news)
{
    struct op_runtimes *runtimes = context;
    struct op_processes *processes = runtimes->options.processes;
    struct op_process *process = op_processes_get(processes, news->pid);
    if (!process)
        return;
    struct op_process *ended = news->what == OP_PROCESS_EXIT ? process : process->previous;
    /* A process that still runs after its exit has left the recording's scope. */
    while (ended && !ended->end && ended->runtime)
        drop(runtimes, ended->runtime);
    if (ended && ended->runtime)
        note_end(runtimes, ended->runtime);
    const struct op_process *parent = op_processes_running(processes, news->parent_pid);
    if (news->what == OP_PROCESS_FORK && parent)
        inherit(runtimes, process, parent);
}

void op_runtimes_note_sample(struct op_runtimes *runtimes, const struct op_task *task)
{
    struct op_followed *first = task->process->runtime;
    /* Most forks of an interpreter only run another program, so one counts once it is sampled. */
    if (task->process->fork_depth && now(runtimes) < first->found_at + YOUNG_TIME)
        note_urgency(runtimes);
    if (first->state == OP_FOLLOWED) {
        first->sampled_tid = task->tid;
        if (!first->is_walked)
            runtimes->stepper_sampled_at = now(runtimes);
        return;
    }
    bool may_yet_be_followed = false;
    for (struct op_followed *followed = first; followed; followed = followed->next) {
        if (followed->state != OP_ATTACHING)
            continue;
        followed->sampled_tid = task->tid;
        may_yet_be_followed |= now(runtimes) < followed->found_at + STARTING_TIME;
        if (now(runtimes) > followed->last_try + OP_SECOND)
            list(runtimes, followed);
    }
    for (struct op_followed *followed = first; followed; followed = followed->next) {
        if (followed->state == OP_REFUSED && !followed->is_by_choice && !may_yet_be_followed)
            op_notice_refusal(&runtimes->notices, followed);
    }
}

struct op_description *op_runtimes_describe(struct op_runtimes *runtimes,
                                            struct op_followed *followed,
                                            const struct op_question *question, const void *copies,
                                            size_t copies_size, struct op_lookup *lookup)
{
    struct op_descriptions *descriptions = &followed->descriptions;
    struct op_description *description =
        op_descriptions_find(descriptions, question, copies, copies_size, lookup);
    if (descriptions->unsent.entries.count)
        list(runtimes, followed);
    return description;
}

static void destroy_job(struct job *job)
{
    job->followed->has_job = false;
    op_questions_free(&job->questions);
    op_buffer_free(&job->memory.request);
    op_buffer_free(&job->memory.answer);
    op_shared_release(job->followed);
    free(job);
}

/* Returns false if memory runs out. */
static bool submit(struct op_runtimes *runtimes, struct op_followed *followed)
{
    struct op_questions *unsent = &followed->descriptions.unsent;
    struct op_inspect_request request = {.generation = followed->generation,
                                         .language = followed->language,
                                         .bias = followed->bias,
                                         .code_address = followed->code_address,
                                         .file = followed->image->found.file,
                                         .attachment = followed->attachment};
    struct job *job = malloc(sizeof *job);
    if (!job)
        return false;
    *job = (struct job){.memory = {.question = followed->state == OP_ATTACHING ? OP_LOADER_ATTACH
                                                                               : OP_LOADER_DESCRIBE,
                                   .pid = followed->process->key.pid,
                                   .tid = followed->sampled_tid,
                                   .has_ended = followed->process->end,
                                   .user = followed->process->user},
                        .followed = op_shared_retain(followed)};
    op_buffer_put(&job->memory.request, &request, sizeof request);
    op_buffer_put(&job->memory.request, unsent->bytes.data, unsent->bytes.size);
    if (job->memory.request.failed || op_memory_reader_submit(runtimes->reader, &job->memory)) {
        destroy_job(job);
        return false;
    }
    job->questions = *unsent;
    *unsent = (struct op_questions){0};
    followed->has_job = true;
    followed->last_try = op_now();
    runtimes->jobs++;
    return true;
}

static bool needs_job(const struct op_followed *followed)
{
    if (followed->is_dropped || followed->state == OP_REFUSED)
        return false;
    return followed->state == OP_ATTACHING ? !followed->process->end
                                           : followed->descriptions.unsent.entries.count;
}

void op_runtimes_send(struct op_runtimes *runtimes)
{
    uint64_t time = op_now();
    size_t kept = 0;
    op_recogniser_poll(&runtimes->recogniser);
    for (size_t i = 0; i < runtimes->listed.count; i++) {
        struct op_followed *followed = runtimes->listed.items[i];
        if (needs_job(followed) && (followed->has_job || followed->next_try > time ||
                                    runtimes->jobs == JOB_LIMIT || !submit(runtimes, followed))) {
            runtimes->listed.items[kept++] = followed;
        } else {
            followed->is_listed = false;
            op_shared_release(followed);
        }
    }
    runtimes->listed.count = kept;
}

static void take_attachment(struct op_runtimes *runtimes, struct op_followed *followed,
                            const struct op_memory_job *job)
{
    struct op_attach_answer answer = {.status = -EAGAIN};
    if (job->open_error == -EACCES || job->open_error == -EPERM) {
        set_state(runtimes, followed, OP_REFUSED,
                  "its memory may not be read: run as root, or with CAP_SYS_PTRACE");
        return;
    }
    if (!job->status && !job->open_error && job->answer.size == sizeof answer) {
        memcpy(&answer, job->answer.data, sizeof answer);
        answer.reason.text[sizeof answer.reason.text - 1] = 0;
        answer.attachment.version[OP_VERSION_SIZE - 1] = 0;
        followed->attachment = answer.attachment;
    } else {
        op_error_format(&answer.reason, job->status ?: job->open_error, "cannot read it: %m");
    }
    if (!answer.status) {
        follow(runtimes, followed);
        return;
    }
    set_state(runtimes, followed, answer.status == -EAGAIN ? OP_ATTACHING : OP_REFUSED,
              answer.reason.text);
    uint64_t age = job->time - followed->found_at;
    if (answer.status == -EAGAIN && age < STARTING_TIME) {
        followed->next_try = job->time + OP_MAX(age / 4, OP_MILLISECOND);
        list(runtimes, followed);
    }
}

static void take_result(struct op_runtimes *runtimes, struct job *job)
{
    struct op_followed *followed = job->followed;
    struct op_descriptions *descriptions = &followed->descriptions;
    const struct op_memory_job *result = &job->memory;
    /* After an exec or a reuse of the pid, what was opened is another program's memory. */
    bool is_other_memory = followed->process->end && followed->process->end < result->time;
    if (result->status || (is_other_memory && !descriptions->have_cookies))
        op_descriptions_take_failure(descriptions, &job->questions, result->time);
    else
        op_descriptions_take_answers(descriptions, &job->questions,
                                     op_cursor_over(result->answer.data, result->answer.size),
                                     result->time);
    followed->replies++;
    if (descriptions->unsent.entries.count)
        list(runtimes, followed);
    if (result->status == -EBUSY)
        op_log(runtimes->options.log,
               "some functions go unnamed: the runtimes of user %" PRIu32 " take too long to read",
               result->user);
    if (followed->is_dropped || followed->process->end)
        return;
    if (result->status == -EPIPE || result->status == -ETIMEDOUT)
        set_state(runtimes, followed, OP_REFUSED,
                  result->status == -EPIPE ? "the sandbox crashed while it read its memory"
                                           : "a read of its memory did not return");
    else if (followed->state == OP_ATTACHING)
        take_attachment(runtimes, followed, result);
}

/* Takes the jobs that opened their memory up to `time`. Returns whether there was one. */
static bool take_results(struct op_runtimes *runtimes, uint64_t time)
{
    size_t jobs = runtimes->jobs;
    while (runtimes->jobs) {
        struct job *job = runtimes->early_job ?: op_queue_pop(runtimes->done, false);
        runtimes->early_job = job && job->memory.time > time ? job : NULL;
        if (!job || runtimes->early_job)
            break;
        take_result(runtimes, job);
        destroy_job(job);
        runtimes->jobs--;
    }
    return runtimes->jobs < jobs;
}

static void expire_descriptions(struct op_runtimes *runtimes, struct op_followed *followed,
                                bool is_due)
{
    struct op_descriptions *descriptions = &followed->descriptions;
    uint64_t lifetime = descriptions->was_short_of_memory ? SHORT_LIFETIME : DESCRIPTION_LIFETIME;
    if (descriptions->was_short_of_memory)
        op_log(runtimes->options.log,
               "process %" PRIu32 ": some functions go unnamed: its user's take too much memory",
               followed->process->key.pid);
    if (is_due || descriptions->was_short_of_memory)
        op_descriptions_expire(descriptions, now(runtimes) - OP_MIN(now(runtimes), lifetime));
    descriptions->was_short_of_memory = false;
}

static void sweep(struct op_runtimes *runtimes)
{
    bool is_expiry_due = now(runtimes) >= runtimes->next_expiry;
    if (is_expiry_due)
        runtimes->next_expiry = now(runtimes) + EXPIRY_INTERVAL;
    runtimes->next_sweep = now(runtimes) + OP_SECOND;
    runtimes->has_steppers = false;
    op_recogniser_retry(&runtimes->recogniser);
    /* The samples of chosen processes are compared with their CPU time, which shows such a gap. */
    const struct op_runtimes_options *options = &runtimes->options;
    if (options->bpf && !op_bpf_frames_problem(options->bpf) && !options->has_chosen_processes)
        op_notice_other_tracers(&runtimes->notices);
    for (struct op_followed *followed = TAILQ_FIRST(&runtimes->all), *next; followed;
         followed = next) {
        next = TAILQ_NEXT(followed, link);
        if (followed->process->retired && !followed->process->parked_samples)
            drop(runtimes, followed);
        else if (followed->process->end)
            note_end(runtimes, followed);
        else if (followed->state == OP_FOLLOWED) {
            runtimes->has_steppers |= !followed->is_walked;
            expire_descriptions(runtimes, followed, is_expiry_due);
        }
    }
}

void op_runtimes_receive(struct op_runtimes *runtimes)
{
    /* Only the records up to a job's time can tell whose memory it read. */
    take_results(runtimes, now(runtimes));
    if (now(runtimes) >= runtimes->next_sweep)
        sweep(runtimes);
}

uint64_t op_runtimes_prepare_wait(const struct op_runtimes *runtimes,
                                  struct pollfd watched[OP_RUNTIMES_FD_COUNT])
{
    watched[0] = (struct pollfd){op_queue_fd(runtimes->recogniser.done), POLLIN, 0};
    watched[1] = (struct pollfd){op_queue_fd(runtimes->done), POLLIN, 0};
    uint64_t deadline = runtimes->early_job ? 0 : UINT64_MAX;
    if (runtimes->has_steppers) {
        bool is_busy = now(runtimes) < runtimes->stepper_sampled_at + OP_SECOND;
        deadline = OP_MIN(deadline, now(runtimes) + (is_busy ? BUSY_INTERVAL : IDLE_INTERVAL));
    }
    for (size_t i = 0; i < runtimes->listed.count && runtimes->jobs < JOB_LIMIT; i++) {
        const struct op_followed *followed = runtimes->listed.items[i];
        if (followed->state == OP_ATTACHING && !followed->has_job)
            deadline = OP_MIN(deadline, followed->next_try);
    }
    return deadline;
}

bool op_runtimes_await(struct op_runtimes *runtimes, uint64_t deadline)
{
    struct pollfd watched[OP_RUNTIMES_FD_COUNT];
    op_runtimes_send(runtimes);
    if (take_results(runtimes, UINT64_MAX))
        return true;
    op_runtimes_prepare_wait(runtimes, watched);
    if ((!runtimes->jobs && !runtimes->recogniser.sent) || op_now() >= deadline ||
        poll(watched, OP_COUNT_OF(watched), op_milliseconds_until(deadline)) <= 0)
        return false;
    take_results(runtimes, UINT64_MAX);
    return true;
}

bool op_runtimes_list(struct op_runtimes *runtimes, struct op_runtimes_status *status)
{
    bool has_changed = runtimes->has_changed;
    if (has_changed)
        op_list_runtimes(&runtimes->all, status);
    runtimes->has_changed = false;
    return has_changed;
}

int op_runtimes_start(const struct op_runtimes_options *options, struct op_runtimes **result,
                      struct op_error *error)
{
    struct op_runtimes *runtimes = *result = malloc(sizeof *runtimes);
    if (!runtimes)
        return op_fail_memory(error);
    *runtimes = (struct op_runtimes){
        .options = *options,
        .recogniser = {.loader = options->loader, .found = on_runtime_found, .context = runtimes},
        .notices = {.store = options->store, .log = options->log},
        .memory.limit = DESCRIPTION_BYTES};
    TAILQ_INIT(&runtimes->all);
    struct op_observer observer = {
        .context = runtimes, .process = on_process, .mapping = on_mapping};
    if (op_recogniser_start(&runtimes->recogniser) ||
        !(runtimes->done = op_queue_create(JOB_LIMIT)) ||
        op_observers_add(options->observers, &observer))
        return op_fail_memory(error);
    return op_memory_reader_start(options->root, runtimes->done, JOB_LIMIT, &runtimes->reader,
                                  error);
}

void op_runtimes_release(struct op_runtimes *runtimes)
{
    if (!runtimes)
        return;
    op_memory_reader_stop(runtimes->reader);
    runtimes->reader = NULL;
    while (!TAILQ_EMPTY(&runtimes->all))
        drop(runtimes, TAILQ_FIRST(&runtimes->all));
    take_results(runtimes, UINT64_MAX);
    while (runtimes->listed.count)
        op_shared_release(runtimes->listed.items[--runtimes->listed.count]);
    op_recogniser_release(&runtimes->recogniser);
}

void op_runtimes_destroy(struct op_runtimes *runtimes)
{
    if (!runtimes)
        return;
    op_recogniser_free(&runtimes->recogniser);
    op_queue_destroy(runtimes->done);
    OP_ARRAY_FREE(&runtimes->listed);
    op_table_free(&runtimes->notices.given);
    op_quota_free(&runtimes->memory);
    free(runtimes);
}
