#include "sandbox/inspect_service.h"

#include "libruntime/inspectors.h"
#include "libutil/clock.h"

enum {
    /* Past this many, the process that was asked about longest ago is attached again if need be. */
    PROCESS_LIMIT = 256,
    /* When an answer has this size, its remaining questions are left for another request. */
    ANSWER_BYTES = 8 << 20,
};
/* The same holds after this time, so that one process cannot keep the others waiting. */
#define REQUEST_TIME (50 * OP_MILLISECOND)
/* A process that has not been asked about for this long is detached at the next request. */
#define PROCESS_LIFETIME (60 * OP_SECOND)

struct op_attached_process {
    struct op_inspect_request request;
    struct op_inspected inspected;
    uint64_t last_used;
};

static void list_code_segments(struct op_elf *elf, struct op_recognition *found)
{
    size_t count, listed = 0;
    const struct op_elf_segment *segments = op_elf_segments(elf, &count);
    for (size_t i = 0; i < count && listed < OP_COUNT_OF(found->segments); i++) {
        if (segments[i].executable)
            found->segments[listed++] = segments[i];
    }
}

void op_recognise_runtime(struct op_elf *elf, struct op_buffer *answer)
{
    const char *symbols[OP_LANGUAGE_COUNT];
    for (unsigned language = 0; language < OP_LANGUAGE_COUNT; language++) {
        const struct op_inspector *inspector = op_languages[language].inspector;
        symbols[language] = inspector ? inspector->symbol : NULL;
    }
    uint64_t exported = op_elf_exports(elf, symbols, OP_LANGUAGE_COUNT);
    for (unsigned language = 0; language < OP_LANGUAGE_COUNT; language++) {
        if (!(exported >> language & 1))
            continue;
        struct op_recognition found = {.language = language};
        found.status = op_languages[language].inspector->recognise(elf, &found.file, &found.reason);
        if (found.status != -ENOENT) {
            list_code_segments(elf, &found);
            op_buffer_put(answer, &found, sizeof found);
            return;
        }
    }
}

static const struct op_inspector *inspector_of(const struct op_attached_process *process)
{
    return op_languages[process->request.language].inspector;
}

static void destroy(struct op_attached_process *process)
{
    if (process && inspector_of(process)->detach)
        inspector_of(process)->detach(&process->inspected);
    free(process);
}

static void forget(struct op_inspect_service *service, size_t index)
{
    destroy(service->processes.items[index]);
    service->processes.items[index] = service->processes.items[--service->processes.count];
}

void op_inspect_service_expire(struct op_inspect_service *service, uint64_t time)
{
    for (size_t i = service->processes.count; i--;) {
        if (service->processes.items[i]->last_used < time)
            forget(service, i);
    }
    if (!service->processes.count)
        OP_ARRAY_FREE(&service->processes);
}

/* Keeps the process, or destroys it if its inspector has no state or memory runs out. */
static void keep(struct op_inspect_service *service, struct op_attached_process *process)
{
    if (service->processes.count == PROCESS_LIMIT) {
        size_t oldest = 0;
        for (size_t i = 1; i < PROCESS_LIMIT; i++) {
            if (service->processes.items[i]->last_used <
                service->processes.items[oldest]->last_used)
                oldest = i;
        }
        forget(service, oldest);
    }
    struct op_attached_process **slot =
        inspector_of(process)->detach ? OP_ARRAY_PUSH(&service->processes) : NULL;
    process->last_used = op_now();
    if (slot)
        *slot = process;
    else
        destroy(process);
}

/* Removes the process from the service, and returns it. */
static struct op_attached_process *take(struct op_inspect_service *service, uint64_t generation)
{
    for (size_t i = 0; i < service->processes.count; i++) {
        struct op_attached_process *process = service->processes.items[i];
        if (process->request.generation == generation) {
            service->processes.items[i] = service->processes.items[--service->processes.count];
            return process;
        }
    }
    return NULL;
}

static struct op_attached_process *create(const struct op_inspect_request *request)
{
    struct op_attached_process *process = malloc(sizeof *process);
    if (process)
        *process = (struct op_attached_process){.request = *request,
                                                .inspected = {.file = &process->request.file,
                                                              .bias = request->bias,
                                                              .attachment = request->attachment}};
    return process;
}

static int attach(struct op_attached_process *process, struct op_memory memory,
                  struct op_error *reason)
{
    struct op_attachment *attachment = &process->inspected.attachment;
    *attachment = (struct op_attachment){0};
    memcpy(attachment->version, process->request.file.version, sizeof attachment->version);
    return inspector_of(process)->attach(&process->inspected, &memory, reason);
}

/* Tells a process that has ended from one in which a question has no answer. */
static bool is_readable(const struct op_attached_process *process, struct op_memory memory)
{
    return op_memory_read(&memory, process->request.code_address, &(uint8_t){0}, 1);
}

static enum op_inspect_answer describe(struct op_attached_process *process, struct op_memory live,
                                       const struct op_inspect_question *asked, const void *copies,
                                       struct op_buffer *description)
{
    const struct op_inspector *inspector = inspector_of(process);
    if (asked->guards[0].size && op_guards_hold(asked->guards, &live))
        return OP_ANSWER_UNCHANGED;
    struct op_memory saved = op_memory_saved(copies, asked->copies_size);
    if (asked->copies_size &&
        op_inspect_describe(inspector, &process->inspected, &saved, &asked->question,
                            description) &&
        !saved.failed)
        return OP_ANSWER_DESCRIPTION;

    /* What the copies gave is incomplete, and stands only if live memory gives nothing. */
    size_t incomplete = description->size;
    if (op_inspect_describe(inspector, &process->inspected, &live, &asked->question, description)) {
        description->size -= incomplete;
        memmove(description->data, description->data + incomplete, description->size);
    }
    if (description->size)
        return OP_ANSWER_DESCRIPTION;
    live.reads = live.bytes = 0;
    return is_readable(process, live) ? OP_ANSWER_NONE : OP_ANSWER_UNREADABLE;
}

static void describe_all(struct op_attached_process *process, struct op_memory memory,
                         struct op_cursor *questions, struct op_buffer *answer)
{
    struct op_buffer description = {0};
    uint64_t deadline = op_now() + REQUEST_TIME;
    for (const void *bytes;
         (bytes = op_cursor_bytes(questions, sizeof(struct op_inspect_question)));) {
        struct op_inspect_question asked;
        memcpy(&asked, bytes, sizeof asked);
        const void *copies = op_cursor_bytes(questions, asked.copies_size);
        if (!copies)
            break;
        op_buffer_clear(&description);
        op_buffer_u8(answer, (uint8_t)describe(process, memory, &asked, copies, &description));
        if (description.size) {
            op_buffer_u32(answer, (uint32_t)description.size);
            op_buffer_put(answer, description.data, description.size);
        }
        if (answer->size > ANSWER_BYTES || op_now() > deadline)
            break;
    }
    op_buffer_free(&description);
}

int op_inspect_service_answer(struct op_inspect_service *service, enum op_loader_question question,
                              struct op_cursor request, struct op_memory memory,
                              struct op_buffer *answer)
{
    struct op_inspect_request header;
    const void *bytes = op_cursor_bytes(&request, sizeof header);
    if (!bytes)
        return -EINVAL;
    memcpy(&header, bytes, sizeof header);
    if (header.language >= OP_LANGUAGE_COUNT || !op_languages[header.language].inspector)
        return -EINVAL;
    op_inspect_service_expire(service, op_now() - OP_MIN(op_now(), PROCESS_LIFETIME));

    struct op_attach_answer attached = {0};
    struct op_attached_process *process = take(service, header.generation);
    if (!process) {
        if (!(process = create(&header)))
            return -ENOMEM;
        /* An inspector without state needs no live memory here, so copies name a process that has
         * ended. */
        if (question == OP_LOADER_ATTACH || inspector_of(process)->detach)
            attached.status = attach(process, memory, &attached.reason);
    }
    if (question == OP_LOADER_ATTACH) {
        attached.attachment = process->inspected.attachment;
        op_buffer_put(answer, &attached, sizeof attached);
    } else if (!attached.status) {
        describe_all(process, memory, &request, answer);
    }
    if (attached.status)
        destroy(process);
    else
        keep(service, process);
    return attached.status && question != OP_LOADER_ATTACH ? -ESRCH : 0;
}
