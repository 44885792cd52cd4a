#include "daemon/feeds/pipe/ipc.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <unistd.h>

#include "daemon/feeds/pipe/commands_file.h"
#include "daemon/feeds/pipe/fifo.h"
#include "libutil/clock.h"
#include "libutil/io.h"
#include "libutil/queue.h"

#define TICK OP_SECOND
/* Samples without a name cause a check of the commands file at most this often. */
#define MISS_INTERVAL (250 * OP_MILLISECOND)

enum {
    READ_SIZE = 128 << 10,
    CONTROL_READ_SIZE = 4096,
    PRIORITY_BOOST = 10 /* in steps of nice */
};

enum pipe_index {
    FORMER_PIPE, /* the public pipe after its removal, while writers still have it open */
    PUBLIC_PIPE,
    CONTROL_PIPE,
    PIPE_COUNT
};

struct op_ipc {
    const struct op_session_dir *dir;
    struct op_command_reader reader;
    void (*control)(void *context, enum op_verb verb, const char *dump_id);
    struct op_commands_file *commands;
    struct op_fifo pipes[PIPE_COUNT];
    /* Without a daemon, an echo to the pipe or its link creates a plain file. These are those
     * files, or -1. */
    int plain_files[2];

    pthread_t thread;
    bool running;
    int wake_fd;
    atomic_bool finishing;
    atomic_uint_fast64_t next_miss;
    char input[READ_SIZE];
};

/* The commands file is written first, so that whatever a dump confirms outlasts a restart. */
static void commit(struct op_ipc *ipc)
{
    op_commands_file_record(ipc->commands);
    ipc->reader.sink.flush(ipc->reader.sink.context);
}

static void run_control_command(struct op_ipc *ipc, enum op_verb verb)
{
    struct op_command_reader *reader = &ipc->reader;
    char *dump_id = reader->command.dump_id ? strdupa(reader->command.dump_id) : NULL;
    if (verb == OP_VERB_DUMP)
        op_commands_file_catch_up(ipc->commands, true);
    commit(ipc);
    ipc->control(reader->sink.context, verb, dump_id);
}

static void take_line(struct op_ipc *ipc, enum pipe_index index, const struct op_line *line)
{
    enum op_verb verb = op_command_reader_take(&ipc->reader, line, ipc->pipes[index].name, true);
    if (verb == OP_VERB_NONE)
        return;
    /* Our tools' requests are not counted, or else asking for the count would change it. */
    if (index != CONTROL_PIPE)
        atomic_fetch_add_explicit(&ipc->reader.accepted, 1, memory_order_relaxed);
    run_control_command(ipc, verb);
}

/* `size` is a result of op_fifo_read(), so 0 ends a last line that has no newline. */
static void take_input(struct op_ipc *ipc, enum pipe_index index, const char *bytes, ssize_t size)
{
    struct op_line_reader *lines = &ipc->pipes[index].lines;
    struct op_line line;
    if (size < 0 || (!size && !op_line_reader_finish(lines, &line)))
        return;
    op_commands_file_catch_up(ipc->commands, false);
    op_command_reader_begin(&ipc->reader);
    if (!size)
        take_line(ipc, index, &line);
    op_line_reader_feed(lines, bytes, (size_t)size);
    while (op_line_reader_next(lines, &line))
        take_line(ipc, index, &line);
    commit(ipc);
}

static ssize_t read_once(struct op_ipc *ipc, enum pipe_index index)
{
    ssize_t got = op_fifo_read(&ipc->pipes[index], ipc->dir, ipc->input, sizeof ipc->input);
    take_input(ipc, index, ipc->input, got);
    return got;
}

/* Takes what has been written so far, and stops there even if writers keep on writing. */
static void drain_public_pipes(struct op_ipc *ipc)
{
    for (enum pipe_index index = FORMER_PIPE; index <= PUBLIC_PIPE; index++) {
        ssize_t left = (ssize_t)op_fifo_waiting(&ipc->pipes[index]), got;
        while (left >= 0 && (got = read_once(ipc, index)) > 0)
            left -= got;
    }
}

static void read_control_pipe(struct op_ipc *ipc)
{
    char bytes[CONTROL_READ_SIZE];
    ssize_t got = op_fifo_read(&ipc->pipes[CONTROL_PIPE], ipc->dir, bytes, sizeof bytes);
    /* A request such as a dump covers all that was written to the public pipe before it. */
    if (got > 0)
        drain_public_pipes(ipc);
    take_input(ipc, CONTROL_PIPE, bytes, got);
}

static void take_plain_line(void *context, const struct op_line *line)
{
    struct op_ipc *ipc = context;
    /* Only mappings count. A stop or a dump in that file was meant for another daemon. */
    op_command_reader_take(&ipc->reader, line, OP_PIPE_NAME, true);
    if (ipc->reader.unrecorded.size >= READ_SIZE)
        commit(ipc);
}

static void take_plain_files(struct op_ipc *ipc)
{
    for (size_t i = 0; i < OP_COUNT_OF(ipc->plain_files); i++) {
        int fd = ipc->plain_files[i];
        struct stat file;
        uint64_t offset = 0;
        if (fd < 0 || fstat(fd, &file))
            continue;
        op_command_reader_begin(&ipc->reader);
        /* Removing the file has just changed its ctime, so only its mtime tells its age. */
        bool is_old = op_command_reader_predates_boot(&ipc->reader, file.st_mtime);
        if (is_old || !op_session_dir_trusts(ipc->dir, file.st_uid))
            op_log(ipc->reader.log, "ignored a file in the pipe's place, which is %s",
                   is_old ? "from an earlier boot" : "another user's");
        else
            op_read_command_lines(fd, &offset, (uint64_t)file.st_size, OP_LAST_LINE_COUNTS,
                                  take_plain_line, ipc);
        op_close(&ipc->plain_files[i]);
    }
    commit(ipc);
}

static int ensure_link(struct op_ipc *ipc)
{
    int directory = ipc->dir->fd;
    char target[sizeof OP_PIPE_NAME + 1] = "";
    if (readlinkat(directory, OP_PIPE_LINK_NAME, target, sizeof target - 1) > 0 &&
        !strcmp(target, OP_PIPE_NAME))
        return 0;
    ipc->plain_files[1] = op_entry_open(directory, OP_PIPE_LINK_NAME, O_RDONLY);
    unlinkat(directory, OP_PIPE_LINK_NAME, 0);
    return symlinkat(OP_PIPE_NAME, directory, OP_PIPE_LINK_NAME) ? -errno : 0;
}

static bool is_in_place(const struct op_ipc *ipc, enum pipe_index index)
{
    return op_entry_is(ipc->dir->fd, ipc->pipes[index].name, ipc->pipes[index].fd);
}

static int ensure_pipes(struct op_ipc *ipc)
{
    int status = 0;
    if (!is_in_place(ipc, PUBLIC_PIPE)) {
        if (ipc->pipes[PUBLIC_PIPE].fd >= 0) {
            op_fifo_close(&ipc->pipes[FORMER_PIPE]);
            ipc->pipes[FORMER_PIPE] = ipc->pipes[PUBLIC_PIPE];
            ipc->pipes[FORMER_PIPE].has_more = true;
            ipc->pipes[PUBLIC_PIPE] = (struct op_fifo){.name = OP_PIPE_NAME, .fd = -1};
        }
        status = op_fifo_open(&ipc->pipes[PUBLIC_PIPE], ipc->dir, &ipc->plain_files[0]);
    }
    if (!status && !is_in_place(ipc, CONTROL_PIPE)) {
        int displaced;
        status = op_fifo_open(&ipc->pipes[CONTROL_PIPE], ipc->dir, &displaced);
        op_close(&displaced);
    }
    return status ? status : ensure_link(ipc);
}

/* Returns true if another tick is needed even if nothing happens. */
static bool tick(struct op_ipc *ipc)
{
    /* Without the lock, the directory is being removed or belongs to another daemon by now. */
    if (!op_session_dir_is_locked(ipc->dir))
        return true;
    bool was_there = is_in_place(ipc, PUBLIC_PIPE);
    int status = ensure_pipes(ipc);
    errno = -status;
    if (status)
        op_log(ipc->reader.log, "cannot make the pipe again: %m");
    else if (!was_there)
        op_log(ipc->reader.log, "%s was removed; made it again", OP_PIPE_NAME);
    bool is_unsettled = op_commands_file_tick(ipc->commands);
    take_plain_files(ipc);
    return is_unsettled || status;
}

static void serve_until(struct op_ipc *ipc, uint64_t deadline)
{
    enum {
        WAKE = PIPE_COUNT,
        WATCH
    };
    struct pollfd waits[] = {[WAKE] = {ipc->wake_fd, POLLIN, 0},
                             [WATCH] = {op_commands_file_watch_fd(ipc->commands), POLLIN, 0}};
    bool has_more = false;
    for (enum pipe_index index = 0; index < PIPE_COUNT; index++) {
        waits[index] = (struct pollfd){ipc->pipes[index].fd, POLLIN, 0};
        has_more |= ipc->pipes[index].has_more;
    }
    poll(waits, OP_COUNT_OF(waits), has_more ? 0 : op_milliseconds_until(deadline));

    eventfd_t ignored;
    if (waits[WAKE].revents)
        eventfd_read(ipc->wake_fd, &ignored);
    if (waits[WATCH].revents)
        op_commands_file_clear_watch(ipc->commands);
    if (waits[WAKE].revents || waits[WATCH].revents) {
        op_commands_file_catch_up(ipc->commands, false);
        commit(ipc);
    }
    for (enum pipe_index index = 0; index < PIPE_COUNT; index++) {
        if (!waits[index].revents && !ipc->pipes[index].has_more)
            continue;
        if (index == CONTROL_PIPE)
            read_control_pipe(ipc);
        else
            read_once(ipc, index);
    }
}

static void remove_pipes(struct op_ipc *ipc)
{
    if (is_in_place(ipc, PUBLIC_PIPE))
        unlinkat(ipc->dir->fd, OP_PIPE_LINK_NAME, 0);
    op_fifo_unlink(&ipc->pipes[PUBLIC_PIPE], ipc->dir);
    op_fifo_unlink(&ipc->pipes[CONTROL_PIPE], ipc->dir);
}

static void *run(void *context)
{
    struct op_ipc *ipc = context;
    op_commands_file_replay(ipc->commands);
    /* A line is stamped when it is read, so on a busy machine a wait for the CPU misdates it. */
    setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) - PRIORITY_BOOST);
    take_plain_files(ipc);
    ipc->reader.has_run_in_this_boot = true;
    for (uint64_t next_tick = op_now() + TICK; !ipc->finishing;) {
        serve_until(ipc, next_tick);
        if (op_now() >= next_tick)
            next_tick = tick(ipc) ? op_now() + TICK : UINT64_MAX;
        else
            next_tick = OP_MIN(next_tick, op_now() + TICK);
    }
    remove_pipes(ipc);
    drain_public_pipes(ipc);
    read_control_pipe(ipc);
    op_commands_file_catch_up(ipc->commands, true);
    commit(ipc);
    return NULL;
}

static int start(struct op_ipc *ipc, const struct op_ipc_options *options, struct op_error *error)
{
    if (ipc->wake_fd < 0)
        return op_fail(error, -errno, "cannot start the pipe's thread: %m");
    int status = op_commands_file_open(ipc->dir, &ipc->reader, options->live_ranges,
                                       options->reset_mappings, &ipc->commands, error);
    if (status)
        return status;
    status = ensure_pipes(ipc);
    if (status)
        return op_fail(error, status,
                       "cannot make the pipe %s/%s: %m; remove what is in its way, or choose a "
                       "--session-dir on a local file system",
                       ipc->dir->path, OP_PIPE_NAME);
    status = op_thread_start(&ipc->thread, "op-pipe", run, ipc);
    ipc->running = !status;
    return status ? op_fail(error, status, "cannot start the pipe's thread: %m") : 0;
}

int op_ipc_start(const struct op_ipc_options *options, struct op_ipc **result,
                 struct op_error *error)
{
    struct op_ipc *ipc = calloc(1, sizeof *ipc);
    if (!ipc)
        return op_fail_memory(error);
    ipc->dir = options->dir;
    ipc->control = options->control;
    ipc->reader = (struct op_command_reader){.sink = options->ranges,
                                             .log = options->log,
                                             .root = options->root,
                                             .is_in_scope = options->is_in_scope};
    op_command_reader_set_boot(&ipc->reader, options->dir, options->boot_id);
    for (enum pipe_index index = 0; index < PIPE_COUNT; index++)
        ipc->pipes[index] = (struct op_fifo){
            .name = index == CONTROL_PIPE ? OP_CONTROL_PIPE_NAME : OP_PIPE_NAME, .fd = -1};
    ipc->plain_files[0] = ipc->plain_files[1] = -1;
    ipc->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);

    int status = start(ipc, options, error);
    if (status) {
        remove_pipes(ipc);
        op_ipc_destroy(ipc);
        return status;
    }
    *result = ipc;
    return 0;
}

void op_ipc_finish(struct op_ipc *ipc)
{
    if (ipc->running) {
        ipc->finishing = true;
        eventfd_write(ipc->wake_fd, 1);
        pthread_join(ipc->thread, NULL);
        ipc->running = false;
    }
    for (enum pipe_index index = 0; index < PIPE_COUNT; index++)
        op_fifo_close(&ipc->pipes[index]);
}

void op_ipc_destroy(struct op_ipc *ipc)
{
    if (!ipc)
        return;
    op_ipc_finish(ipc);
    for (size_t i = 0; i < OP_COUNT_OF(ipc->plain_files); i++)
        op_close(&ipc->plain_files[i]);
    op_commands_file_close(ipc->commands);
    op_command_reader_free(&ipc->reader);
    op_close(&ipc->wake_fd);
    free(ipc);
}

void op_ipc_note_miss(struct op_ipc *ipc)
{
    uint64_t now = op_now();
    if (now < ipc->next_miss)
        return;
    ipc->next_miss = now + MISS_INTERVAL;
    eventfd_write(ipc->wake_fd, 1);
}

void op_ipc_check_entries(struct op_ipc *ipc)
{
    eventfd_write(ipc->wake_fd, 1);
}

bool op_ipc_is_behind(const struct op_ipc *ipc)
{
    return op_commands_file_is_behind(ipc->commands);
}

void op_ipc_counters(struct op_ipc *ipc, uint64_t *accepted, uint64_t *rejected)
{
    *accepted = ipc->reader.accepted;
    *rejected = ipc->reader.rejected;
}
