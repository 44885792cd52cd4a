#include "daemon/runtimes/reporting.h"

#include <stdio.h>
#include <xxhash.h>

#include "libkernel/bpf/settings.h"
#include "libkernel/symbols/bpf.h"
#include "libutil/text.h"

/* After this many different notices, the earlier ones may be given again. */
#define NOTICE_LIMIT 1024

static const char *reason_of(const struct op_followed *followed)
{
    if (followed->state == OP_FOLLOWED)
        return "";
    return followed->reason ? followed->reason->text : "it is being looked at";
}

static void give_notice(struct op_runtime_notices *notices, const char *text)
{
    struct op_store *store = notices->store;
    uint64_t hash = XXH3_64bits(text, strlen(text));
    uint64_t last_segment = op_table_get(&notices->given, hash, 0);
    if (!last_segment)
        op_log(notices->log, "%s", text);
    if (last_segment != store->segment)
        op_names_notice(op_encoder_names(store->encoder), 0, text);
    if (notices->given.count == NOTICE_LIMIT)
        op_table_clear(&notices->given);
    op_table_put(&notices->given, hash, 0, store->segment);
}

void op_notice_refusal(struct op_runtime_notices *notices, struct op_followed *followed)
{
    struct op_store *store = notices->store;
    if (followed->noticed_segment == store->segment || !store->encoder)
        return;
    followed->noticed_segment = store->segment;

    char text[sizeof(struct op_error) + 256];
    const char *version = followed->attachment.version;
    snprintf(text, sizeof text, "%s%s%s is not followed, so it has only native frames: %s",
             op_inspector_of(followed)->title, *version ? " " : "", version, reason_of(followed));
    give_notice(notices, text);
}

void op_notice_other_tracers(struct op_runtime_notices *notices)
{
    if (notices->store->encoder &&
        op_bpf_find_tracer(OP_BPF_PROGRAM_NAME, &notices->checked_bpf_id))
        give_notice(notices,
                    "another tool has a tracing BPF program loaded, and the kernel does not "
                    "sample its time while ours runs; to see that time, record with "
                    "--runtimes none");
}

/* The status is JSON, so the text is made valid UTF-8, and is cut between two characters. */
static void set_text(char *field, size_t size, const char *text)
{
    struct op_buffer valid = {0};
    op_text_printable(&valid, text, strnlen(text, size));
    text = op_buffer_text(&valid);
    size_t length = strnlen(text, size - 1);
    while (length && (text[length] & 0xc0) == 0x80)
        length--;
    memset(field, 0, size);
    memcpy(field, text, length);
    op_buffer_free(&valid);
}
#define SET_TEXT(field, text) set_text(field, sizeof(field), text)

static bool is_same_group(const struct op_runtime_group *a, const struct op_runtime_group *b)
{
    return !strcmp(a->title, b->title) && !strcmp(a->version, b->version) &&
           !strcmp(a->program, b->program) && !strcmp(a->reason, b->reason);
}

static void add_to_list(const struct op_followed *followed, struct op_runtimes_status *status)
{
    const struct op_process *process = followed->process;
    struct op_runtime_group added = {0};
    SET_TEXT(added.language, op_languages[followed->language].name);
    SET_TEXT(added.title, op_inspector_of(followed)->title);
    SET_TEXT(added.version, followed->attachment.version);
    SET_TEXT(added.program, process->app ? process->app->text : "");
    SET_TEXT(added.reason, reason_of(followed));

    struct op_runtime_group *group = status->groups, *end = group + status->count;
    while (group < end && !is_same_group(group, &added))
        group++;
    if (group == end && status->count == OP_COUNT_OF(status->groups)) {
        status->unlisted++;
        return;
    }
    if (group == end)
        status->groups[status->count++] = added;
    if (group->processes < OP_COUNT_OF(group->pids))
        group->pids[group->processes] = process->key.pid;
    group->processes++;
}

void op_list_runtimes(const struct op_followed_list *all, struct op_runtimes_status *status)
{
    const struct op_followed *followed;
    status->count = status->unlisted = 0;
    TAILQ_FOREACH(followed, all, link)
    {
        /* A runtime may map its own file a second time, which is no second runtime. */
        const struct op_followed *first = followed->process->runtime;
        if (!followed->process->end && (followed == first || followed->language != first->language))
            add_to_list(followed, status);
    }
}
