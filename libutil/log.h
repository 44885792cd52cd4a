/*
 * A log that escapes other users' text and limits the rate of repeated messages. Any thread may
 * write to it. A NULL log discards everything.
 */
#ifndef LIBUTIL_LOG_H
#define LIBUTIL_LOG_H

struct op_log;

/* Gets one printable line, without its newline. Calls never overlap. */
typedef void op_log_sink(void *context, const char *line);

struct op_log *op_log_create(op_log_sink *sink, void *context);
/* Logs how many lines the rate limit still holds back, and frees the log. */
void op_log_destroy(struct op_log *log);

/*
 * Logs one line, with control characters escaped. Each format string may log a burst of 200 lines
 * and then one a second; the rest are counted, and the count is logged with the next one.
 */
void op_log(struct op_log *log, const char *format, ...) __attribute__((format(printf, 2, 3)));

#endif
