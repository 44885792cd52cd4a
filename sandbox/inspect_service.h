/* Answers the questions about runtimes: which one a file is, and what a process's memory says. */
#ifndef SANDBOX_INSPECT_SERVICE_H
#define SANDBOX_INSPECT_SERVICE_H

#include "libutil/array.h"
#include "sandbox/protocol.h"

/* All zeroes is a service that knows no process. */
struct op_inspect_service {
    /* The processes whose inspectors keep state. */
    OP_ARRAY(struct op_attached_process *) processes;
};

/* Appends a struct op_recognition if the file is a runtime's, and nothing otherwise. */
void op_recognise_runtime(struct op_elf *elf, struct op_buffer *answer);
/* Answers OP_LOADER_ATTACH or OP_LOADER_DESCRIBE. Returns 0 or a negative errno. */
int op_inspect_service_answer(struct op_inspect_service *service, enum op_loader_question question,
                              struct op_cursor request, struct op_memory memory,
                              struct op_buffer *answer);
/* Detaches from the processes that were last asked about before `time`. */
void op_inspect_service_expire(struct op_inspect_service *service, uint64_t time);

#endif
