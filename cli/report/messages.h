/* Writes what opreport and opannotate tell stderr while and after they read a profile. */
#ifndef CLI_REPORT_MESSAGES_H
#define CLI_REPORT_MESSAGES_H

#include "libquery/notices.h"
#include "libutil/intern.h"

/* Shows a query's progress on a terminal, and each of its warnings once. */
struct op_messages {
    uint64_t next; /* when progress is next shown, so that a quick read shows none */
    bool showing;
    struct op_intern warnings; /* those shown; both sides of a difference may give the same */
};

/* Sets the callbacks of `options`. The messages must outlive the query. */
void op_messages_start(struct op_messages *messages, struct op_query_options *options);
void op_messages_clear_progress(struct op_messages *messages);
void op_messages_end(struct op_messages *messages);

/* Names the session if the user did not. If `verbose`, it always does, and says what was selected.
 */
void op_tell_of_session(const struct op_spec *spec, const struct op_selection *selection,
                        bool verbose);
/* Prints the notices on stderr, and frees them. */
void op_print_notices(struct op_notices *notices);

/* From now on, a reader that has seen enough ends the process with status 0. */
void op_end_with_reader(void);

#endif
