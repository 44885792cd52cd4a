/* What opreport and opannotate tell stderr while and after they read a profile. */
#ifndef CLI_REPORT_MESSAGES_H
#define CLI_REPORT_MESSAGES_H

#include "libquery/query.h"
#include "libutil/intern.h"

/* Shows a query's progress on a terminal, and each of its warnings once. */
struct op_messages {
    uint64_t next; /* a quick read shows no progress */
    bool showing;
    struct op_intern warnings; /* a session may be read more than once */
};

/* Sets the callbacks of `options`. The messages must outlive the query. */
void op_messages_start(struct op_messages *messages, struct op_query_options *options);
void op_messages_clear_progress(struct op_messages *messages);
void op_messages_end(struct op_messages *messages);

/* Names the session if the user did not; if `verbose`, always, and what was selected too. */
void op_tell_of_session(const struct op_spec *spec, const struct op_selection *selection,
                        bool verbose);
/* Lost samples and records, and throttling. Each notice begins with `side`. */
void op_tell_of_loss(const uint64_t *counters, const char *side);

struct op_cause {
    enum op_counter counter;
    const char *text;
};

/* Appends "3 TEXT; 5 TEXT" for the causes that occurred. */
void op_list_causes(const uint64_t *counters, const struct op_cause *causes, size_t count,
                    struct op_buffer *text);

/* From now on, a reader that has seen enough ends the process with status 0. */
void op_end_with_reader(void);

#endif
