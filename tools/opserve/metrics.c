/* /metrics: each session's oprofiled.status, in Prometheus's text format. */
#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>

#include "libsession/control/layout.h"
#include "libsession/control/lock.h"
#include "libsession/control/status.h"
#include "libutil/io.h"
#include "libutil/text.h"
#include "tools/opserve/endpoints.h"

struct recorder {
    struct op_buffer label; /* its directory, escaped */
    bool has_status;
    uint64_t running, sampling, written;
    struct op_status status;
};

#define OWN(field) offsetof(struct recorder, field)

/* Those whose name ends in _total are counters. All but the first two need a status. */
static const struct {
    const char *name, *help;
    size_t offset;
} metrics[] = {
    {"running", "1 if a recorder holds the session directory.", OWN(running)},
    {"sampling", "1 if it is also taking samples.", OWN(sampling)},
    {"status_timestamp_seconds", "When the recorder last wrote its counters.", OWN(written)},
    {"samples_total", "Samples that were recorded.", OWN(status.samples)},
    {"lost_samples_total", "Samples that were taken but not recorded.", OWN(status.lost)},
    {"unknown_samples_total", "Samples in code that had no name when they were taken.",
     OWN(status.unknown)},
    {"processes", "Processes that the recorder knows.", OWN(status.processes)},
    {"mappings", "Named ranges of generated code.", OWN(status.mappings)},
    {"mappings_refused_total", "Ranges that were refused.", OWN(status.mappings_refused)},
    {"files_refused_total", "Binaries that were left closed for lack of descriptors.",
     OWN(status.files_refused)},
    {"commands_accepted_total", "Lines of the pipe that were applied.",
     OWN(status.commands_accepted)},
    {"commands_rejected_total", "Lines of the pipe that were rejected.",
     OWN(status.commands_rejected)},
};

static void put_label_value(struct op_buffer *label, const char *text)
{
    struct op_buffer valid = {0};
    op_text_utf8(&valid, text, strlen(text));
    for (text = op_buffer_text(&valid); *text; text++) {
        if (strchr("\\\"\n", *text))
            op_buffer_u8(label, '\\');
        op_buffer_u8(label, (uint8_t)(*text == '\n' ? 'n' : *text));
    }
    label->failed |= valid.failed;
    op_buffer_free(&valid);
}

/* A directory that is gone is no error: that is a recorder that does not run. */
static int read_recorder(struct recorder *recorder, const char *session_dir)
{
    put_label_value(&recorder->label, session_dir);
    int directory = open(session_dir, O_PATH | O_DIRECTORY | O_CLOEXEC);
    struct stat facts = {0};
    if (directory >= 0) {
        recorder->running = op_lock_is_held(directory, NULL);
        recorder->has_status = !op_status_read(directory, &recorder->status) &&
                               !fstatat(directory, OP_STATUS_NAME, &facts, AT_SYMLINK_NOFOLLOW);
    }
    op_close(&directory);
    recorder->sampling = recorder->running && recorder->status.sampling;
    recorder->written = (uint64_t)facts.st_mtime;
    return recorder->label.failed ? -ENOMEM : 0;
}

int answer_metrics(const struct request *request, struct reply *reply)
{
    const word_list *dirs = &request->settings->session_dirs;
    struct recorder *recorders = calloc(dirs->count, sizeof *recorders);
    if (!recorders)
        return op_fail_memory(&reply->error);
    int status = 0;
    for (size_t i = 0; i < dirs->count && !status; i++)
        status = read_recorder(&recorders[i], dirs->items[i]);

    reply->type = "text/plain; version=0.0.4; charset=utf-8";
    for (size_t m = 0; m < OP_COUNT_OF(metrics); m++) {
        const char *name = metrics[m].name;
        fprintf(reply->body, "# HELP oprofiled_%s %s\n# TYPE oprofiled_%s %s\n", name,
                metrics[m].help, name, strstr(name, "_total") ? "counter" : "gauge");
        for (size_t i = 0; i < dirs->count; i++) {
            uint64_t value;
            memcpy(&value, (const char *)&recorders[i] + metrics[m].offset, sizeof value);
            if (m < 2 || recorders[i].has_status)
                fprintf(reply->body, "oprofiled_%s{session_dir=\"%s\"} %" PRIu64 "\n", name,
                        op_buffer_text(&recorders[i].label), value);
        }
    }
    for (size_t i = 0; i < dirs->count; i++)
        op_buffer_free(&recorders[i].label);
    free(recorders);
    return status ? op_fail_memory(&reply->error) : 0;
}
