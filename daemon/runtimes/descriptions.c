#include "daemon/runtimes/descriptions.h"

#include "libutil/clock.h"
#include "sandbox/protocol.h"

/* The unsent questions of one process. Further ones are asked after those have been answered. */
#define UNSENT_BYTES_LIMIT ((size_t)1 << 20)
/* Where a description cannot be confirmed, as after its process has ended, it names the samples of
 * this much time after its last confirmation. */
#define GRACE (100 * OP_MILLISECOND)
/* If a description is found changed within this time of its last confirmation, the samples in
 * between could belong to either one, and get neither. After longer, it counts as new code. */
#define RECENTLY OP_SECOND
/* A cookie that matched nothing is tried again after this time, in case a read failed by chance. */
#define RETRY_COOKIE OP_SECOND

struct op_known_code {
    struct op_description *description; /* NULL if there was no answer, or none yet */
    uint64_t valid_from;
    uint64_t confirmed; /* when it was last read; 0 before the first answer */
    uint64_t last_used;
    bool is_asked;
};

/* What an entry costs beside its description, with its part of the table. */
#define ENTRY_BYTES (sizeof(struct op_known_code) + 2 * sizeof(struct op_table_entry))

static bool take_memory(struct op_descriptions *descriptions, size_t bytes)
{
    bool taken = op_quota_take(descriptions->quota, descriptions->user, bytes);
    descriptions->was_short_of_memory |= !taken;
    return taken;
}

static void drop_description(struct op_descriptions *descriptions, struct op_known_code *entry)
{
    if (entry->description)
        op_quota_return(descriptions->quota, descriptions->user, entry->description->bytes);
    free(entry->description);
    entry->description = NULL;
}

static void destroy_entry(struct op_descriptions *descriptions, struct op_known_code *entry)
{
    if (entry)
        drop_description(descriptions, entry);
    op_quota_return(descriptions->quota, descriptions->user, ENTRY_BYTES);
    free(entry);
}

static struct op_known_code *find_or_add(struct op_descriptions *descriptions,
                                         const struct op_question *question)
{
    /* The odd factor keeps small cookies of different kinds apart. */
    uint64_t key = question->cookie + question->kind * UINT64_C(0x9e3779b97f4a7c15);
    struct op_known_code *entry =
        op_table_get_pointer(&descriptions->entries, question->address, key);
    if (entry || !take_memory(descriptions, ENTRY_BYTES))
        return entry;
    entry = calloc(1, sizeof *entry);
    if (entry && !op_table_put(&descriptions->entries, question->address, key, (uintptr_t)entry))
        return entry;
    destroy_entry(descriptions, entry);
    return NULL;
}

static void ask(struct op_descriptions *descriptions, struct op_known_code *entry,
                const struct op_question *question, const void *copies, size_t copies_size)
{
    struct op_questions *unsent = &descriptions->unsent;
    struct op_inspect_question wire = {.question = *question, .copies_size = copies_size};
    if (entry->is_asked || unsent->bytes.size > UNSENT_BYTES_LIMIT ||
        OP_ARRAY_RESERVE(&unsent->entries, unsent->entries.count + 1) ||
        !op_buffer_room(&unsent->bytes, sizeof wire + copies_size))
        return;
    if (entry->description)
        memcpy(wire.guards, entry->description->guards, sizeof wire.guards);
    op_buffer_put(&unsent->bytes, &wire, sizeof wire);
    op_buffer_put(&unsent->bytes, copies, copies_size);
    unsent->entries.items[unsent->entries.count++] = entry;
    entry->is_asked = true;
}

static bool was_confirmed_within(const struct op_known_code *entry, uint64_t span, uint64_t time)
{
    return entry->confirmed && time - OP_MIN(time, entry->confirmed) <= span;
}

struct op_description *op_descriptions_find(struct op_descriptions *descriptions,
                                            const struct op_question *question, const void *copies,
                                            size_t copies_size, struct op_lookup *lookup)
{
    struct op_known_code *entry = find_or_add(descriptions, question);
    if (!entry)
        return NULL;
    uint64_t time = entry->last_used = lookup->time;
    struct op_description *description = entry->description;
    uint64_t trust = description                                  ? description->trust
                     : descriptions->have_cookies && !copies_size ? RETRY_COOKIE
                                                                  : 0;
    if (was_confirmed_within(entry, trust, time))
        return time >= entry->valid_from ? description : NULL;

    if (copies_size || time > descriptions->unreadable_until)
        ask(descriptions, entry, question, copies, copies_size);
    if (lookup->may_wait && (entry->is_asked || time > descriptions->unreadable_until)) {
        lookup->must_wait = true;
        return description;
    }
    return was_confirmed_within(entry, GRACE, time) ? description : NULL;
}

/* Takes the description, which may be NULL. */
static void replace(struct op_descriptions *descriptions, struct op_known_code *entry,
                    struct op_description *description, uint64_t time)
{
    if (description && entry->description && description->hash == entry->description->hash) {
        /* A collector may have moved the objects that the guards watch. */
        memcpy(entry->description->guards, description->guards, sizeof description->guards);
        free(description);
        return;
    }
    if (entry->description && was_confirmed_within(entry, RECENTLY, time))
        entry->valid_from = time;
    else if (!descriptions->have_cookies)
        entry->valid_from = entry->confirmed;
    drop_description(descriptions, entry);
    if (description && take_memory(descriptions, description->bytes))
        entry->description = description;
    else
        free(description);
}

static void take_unreadable(struct op_descriptions *descriptions, struct op_known_code *entry,
                            uint64_t time)
{
    descriptions->unreadable_until = OP_MAX(descriptions->unreadable_until, time + GRACE);
    /* Its copies did not suffice either, so the sample must not ask with them again. */
    if (descriptions->have_cookies)
        entry->confirmed = time;
}

static void take_answer(struct op_descriptions *descriptions, struct op_known_code *entry,
                        struct op_cursor *answers, uint64_t time)
{
    enum op_inspect_answer answer = op_cursor_u8(answers);
    if (answer == OP_ANSWER_UNREADABLE) {
        take_unreadable(descriptions, entry, time);
        return;
    }
    if (answer != OP_ANSWER_UNCHANGED) {
        uint32_t size = answer == OP_ANSWER_DESCRIPTION ? op_cursor_u32(answers) : 0;
        const void *bytes = op_cursor_bytes(answers, size);
        replace(descriptions, entry, size && bytes ? op_description_decode(bytes, size) : NULL,
                time);
    }
    entry->confirmed = time;
}

void op_descriptions_take_answers(struct op_descriptions *descriptions, struct op_questions *asked,
                                  struct op_cursor answers, uint64_t time)
{
    /* If the sandbox answered nothing, asking again at once could go on for ever. */
    bool has_progress = op_cursor_left(&answers);
    struct op_cursor questions = op_cursor_over(asked->bytes.data, asked->bytes.size);
    for (size_t i = 0; i < asked->entries.count; i++) {
        struct op_known_code *entry = asked->entries.items[i];
        struct op_inspect_question wire = {0};
        const void *bytes = op_cursor_bytes(&questions, sizeof wire);
        if (bytes)
            memcpy(&wire, bytes, sizeof wire);
        const void *copies = op_cursor_bytes(&questions, wire.copies_size);
        entry->is_asked = false;
        if (op_cursor_left(&answers))
            take_answer(descriptions, entry, &answers, time);
        else if (has_progress && wire.copies_size)
            ask(descriptions, entry, &wire.question, copies, wire.copies_size);
    }
    op_questions_free(asked);
}

void op_descriptions_take_failure(struct op_descriptions *descriptions, struct op_questions *asked,
                                  uint64_t time)
{
    for (size_t i = 0; i < asked->entries.count; i++) {
        asked->entries.items[i]->is_asked = false;
        take_unreadable(descriptions, asked->entries.items[i], time);
    }
    op_questions_free(asked);
}

void op_descriptions_expire(struct op_descriptions *descriptions, uint64_t time)
{
    size_t position = 0;
    struct op_known_code *entry;
    while ((entry = op_table_next_pointer(&descriptions->entries, &position))) {
        if (!entry->is_asked && entry->last_used < time) {
            op_table_remove_current(&descriptions->entries, &position);
            destroy_entry(descriptions, entry);
        }
    }
    if (!descriptions->entries.count)
        op_table_free(&descriptions->entries);
}

void op_questions_free(struct op_questions *questions)
{
    op_buffer_free(&questions->bytes);
    OP_ARRAY_FREE(&questions->entries);
}

void op_descriptions_free(struct op_descriptions *descriptions)
{
    size_t position = 0;
    struct op_known_code *entry;
    while ((entry = op_table_next_pointer(&descriptions->entries, &position)))
        destroy_entry(descriptions, entry);
    op_table_free(&descriptions->entries);
    op_questions_free(&descriptions->unsent);
}
