/*
 * Follows the language runtimes in running processes. It notices a runtime's file in a process,
 * has the sandbox attach to that process, tells the BPF program of it, and sends the sandbox the
 * questions that samples raise. It belongs to the collector's thread, and never waits but in
 * op_runtimes_await().
 */
#ifndef DAEMON_RUNTIMES_RUNTIMES_H
#define DAEMON_RUNTIMES_RUNTIMES_H

#include <poll.h>

#include "daemon/runtimes/followed.h"
#include "daemon/store/store.h"
#include "libkernel/bpf/frames.h"
#include "libsession/control/runtime_list.h"

/* All that these point to is borrowed. */
struct op_runtimes_options {
    unsigned languages;        /* a bit for each enum op_language */
    struct op_bpf_frames *bpf; /* NULL if no call stacks are recorded */
    bool has_chosen_processes; /* the recording is of a command, or of --pid */
    struct op_processes *processes;
    struct op_observers *observers;
    struct op_loader *loader;
    struct op_store *store; /* for notices */
    struct op_log *log;
    int root;
};

struct op_runtimes;

int op_runtimes_start(const struct op_runtimes_options *options, struct op_runtimes **result,
                      struct op_error *error);
/* Drops every reference into the model, before the loader stops. It takes NULL, and may be called
 * again. */
void op_runtimes_release(struct op_runtimes *runtimes);
/* Call it after the loader has stopped. It takes NULL. */
void op_runtimes_destroy(struct op_runtimes *runtimes);

/* Call it for each sample of a process whose `runtime` is set. */
void op_runtimes_note_sample(struct op_runtimes *runtimes, const struct op_task *task);
/* As op_descriptions_find(). The next op_runtimes_send() sends any question that it raises. */
struct op_description *op_runtimes_describe(struct op_runtimes *runtimes,
                                            struct op_followed *followed,
                                            const struct op_question *question, const void *copies,
                                            size_t copies_size, struct op_lookup *lookup);

/* After every drain: take the answers, try the waiting samples again, and send new questions. */
void op_runtimes_receive(struct op_runtimes *runtimes);
void op_runtimes_send(struct op_runtimes *runtimes);
/* Sends what is due, and waits until answers come, which it takes. False if none came in time, or
 * none is expected. */
bool op_runtimes_await(struct op_runtimes *runtimes, uint64_t deadline);

enum {
    OP_RUNTIMES_FD_COUNT = 2
};
/* Fills in what the collector polls for us, and returns the time by which it must drain again. */
uint64_t op_runtimes_prepare_wait(const struct op_runtimes *runtimes,
                                  struct pollfd watched[OP_RUNTIMES_FD_COUNT]);
/* Lists the runtimes that run now. Returns false, and leaves `status` alone, if nothing has changed
 * since the last call. */
bool op_runtimes_list(struct op_runtimes *runtimes, struct op_runtimes_status *status);

#endif
