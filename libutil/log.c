#include "libutil/log.h"

#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>

#include "libutil/array.h"
#include "libutil/clock.h"
#include "libutil/text.h"

enum {
    BURST = 200,       /* the lines that one format string may log before it is slowed down */
    TEXT_LIMIT = 1024, /* a longer line is cut */
    ESCAPE_SIZE = 4    /* an escaped byte is written as \xNN */
};

/* The rate limit of one format string. Each line moves `paid_until` a second further into the
 * future, and lines are held back while it is BURST seconds ahead of the clock. */
struct kind {
    const char *format;
    uint64_t paid_until;
    uint64_t held_back;
};

struct op_log {
    op_log_sink *sink;
    void *context;
    pthread_mutex_t lock;
    OP_ARRAY(struct kind) kinds;
    struct kind others; /* shared by the format strings that `kinds` had no memory for */
    struct op_buffer line;
};

struct op_log *op_log_create(op_log_sink *sink, void *context)
{
    struct op_log *log = malloc(sizeof *log);
    if (!log)
        return NULL;
    *log = (struct op_log){.sink = sink, .context = context, .lock = PTHREAD_MUTEX_INITIALIZER};
    /* The line is allocated in advance, so that the log still works when memory has run out. */
    if (op_buffer_room(&log->line, 2 * ESCAPE_SIZE * TEXT_LIMIT))
        return log;
    free(log);
    return NULL;
}

static void report_held_back(struct op_log *log, struct kind *kind)
{
    if (!kind->held_back)
        return;
    char line[80];
    snprintf(line, sizeof line, "(%" PRIu64 " similar lines were left out)", kind->held_back);
    log->sink(log->context, line);
    kind->held_back = 0;
}

void op_log_destroy(struct op_log *log)
{
    if (!log)
        return;
    for (size_t i = 0; i < log->kinds.count; i++)
        report_held_back(log, &log->kinds.items[i]);
    report_held_back(log, &log->others);
    OP_ARRAY_FREE(&log->kinds);
    op_buffer_free(&log->line);
    free(log);
}

static bool admit(struct op_log *log, const char *format)
{
    struct kind *kind = NULL;
    for (size_t i = 0; i < log->kinds.count && !kind; i++) {
        if (log->kinds.items[i].format == format)
            kind = &log->kinds.items[i];
    }
    if (!kind && !(kind = OP_ARRAY_PUSH(&log->kinds)))
        kind = &log->others;
    uint64_t now = op_now();
    kind->format = format;
    if (kind->paid_until >= now + BURST * OP_SECOND) {
        kind->held_back++;
        return false;
    }
    kind->paid_until = OP_MAX(kind->paid_until, now) + OP_SECOND;
    report_held_back(log, kind);
    return true;
}

void op_log(struct op_log *log, const char *format, ...)
{
    if (!log)
        return;
    int saved = errno;
    pthread_mutex_lock(&log->lock);
    if (admit(log, format)) {
        char text[TEXT_LIMIT];
        va_list arguments;
        va_start(arguments, format);
        errno = saved;
        vsnprintf(text, sizeof text, format, arguments);
        va_end(arguments);
        op_buffer_clear(&log->line);
        op_text_printable(&log->line, text, strlen(text));
        log->sink(log->context, op_buffer_text(&log->line));
    }
    pthread_mutex_unlock(&log->lock);
    errno = saved;
}
