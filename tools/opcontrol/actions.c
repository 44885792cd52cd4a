#include "tools/opcontrol/actions.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <signal.h>
#include <unistd.h>

#include "cli/cli.h"
#include "cli/json.h"
#include "libproc/proc.h"
#include "libsession/control/client.h"
#include "libsession/control/entry.h"
#include "libsession/control/lock.h"
#include "libsession/control/runtime_list.h"
#include "libsession/control/status.h"
#include "libutil/clock.h"
#include "libutil/io.h"

/* How long we wait for the daemon before we report that it does not answer, or kill it. */
#define DUMP_TIMEOUT (60 * OP_SECOND)
#define STATUS_TIMEOUT (10 * OP_SECOND)
#define SHUTDOWN_TIMEOUT (15 * OP_SECOND)

void op_control_set_sampling(const char *session_dir, bool on)
{
    struct op_error error;
    if (op_daemon_set_sampling(session_dir, on, DUMP_TIMEOUT, &error))
        op_die("%s", error.text);
}

void op_control_dump(const char *session_dir)
{
    struct op_error error;
    if (op_daemon_flush(session_dir, DUMP_TIMEOUT, &error))
        op_die("%s", error.text);
}

/* A daemon that cannot write is no error here, since the user may be making room on the disk. */
static void flush_if_running(const char *session_dir)
{
    struct op_error error;
    int status = op_daemon_flush(session_dir, DUMP_TIMEOUT, &error);
    if (status && status != -ESRCH && status != -EIO)
        op_die("%s", error.text);
}

/* This function and the next return -1 if the folder does not exist. */
static int open_directory(const char *session_dir)
{
    int directory = open(session_dir, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (directory < 0 && errno != ENOENT)
        op_die("cannot open %s: %m; use sudo, or check --session-dir", session_dir);
    return directory;
}

static int open_samples(const char *session_dir)
{
    int directory = open_directory(session_dir);
    if (directory < 0)
        return -1;
    int samples =
        openat(directory, OP_SAMPLES_NAME, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (samples < 0 && errno != ENOENT)
        op_die("cannot open %s/%s: %m; use sudo, or check --session-dir", session_dir,
               OP_SAMPLES_NAME);
    close(directory);
    return samples;
}

/* Renames the current profile, and has the daemon begin a new one. Returns 0 or -errno. */
static int move_current(const char *session_dir, int samples, const char *name)
{
    struct stat folder;
    flush_if_running(session_dir);
    if (!fstatat(samples, name, &folder, AT_SYMLINK_NOFOLLOW))
        return -EEXIST;
    if (fstat(samples, &folder) || renameat(samples, OP_CURRENT_PROFILE, samples, name))
        return -errno;
    struct op_access access = {folder.st_uid, folder.st_gid, folder.st_mode & 07777};
    int current = op_entry_claim_folder(samples, OP_CURRENT_PROFILE, access);
    op_close(&current);
    flush_if_running(session_dir);
    return 0;
}

void op_control_reset(const char *session_dir)
{
    int samples = open_samples(session_dir);
    if (samples < 0)
        return;
    static const char trash[] = ".reset";
    int status = op_entry_remove(samples, trash);
    if (!status)
        status = move_current(session_dir, samples, trash);
    if (!status)
        status = op_entry_remove(samples, trash);
    if (status && status != -ENOENT)
        op_die("cannot empty %s/%s/%s: %s; use sudo", session_dir, OP_SAMPLES_NAME,
               OP_CURRENT_PROFILE, strerror(-status));
    close(samples);
}

void op_control_save(const char *session_dir, const char *name)
{
    if (!*name || *name == '.' || strpbrk(name, "/,") || strlen(name) > NAME_MAX ||
        !strcmp(name, OP_CURRENT_PROFILE))
        op_die("'%s' cannot name a profile; choose a word without / and , that is not '%s' and "
               "does not begin with a dot",
               name, OP_CURRENT_PROFILE);
    int samples = open_samples(session_dir);
    int status = samples < 0 ? -ENOENT : move_current(session_dir, samples, name);
    if (status == -ENOENT)
        op_die("there is no profile to save in %s; check --session-dir", session_dir);
    if (status)
        op_die("cannot save to %s/%s/%s: %s", session_dir, OP_SAMPLES_NAME, name,
               status == -EEXIST   ? "it already exists; choose another name"
               : status == -EACCES ? "permission denied; use sudo"
                                   : strerror(-status));
    close(samples);
}

/* The pid in the lock may be from another pid namespace, or forged, so it is checked first. */
static bool is_recorder(const struct op_lock_holder *holder)
{
    struct op_proc_stat process;
    struct op_proc_owner owner;
    int root = open("/", O_PATH | O_DIRECTORY | O_CLOEXEC);
    bool known = !op_proc_stat(root, (uint32_t)holder->pid, 0, &process) &&
                 !op_proc_owner(root, (uint32_t)holder->pid, &owner);
    op_close(&root);
    return known && owner.uid == holder->uid &&
           (!strncmp(process.command, "oprofiled", 9) || !strncmp(process.command, "operf", 5));
}

static bool await_unlock(int directory, pid_t pid)
{
    for (uint64_t deadline = op_now() + SHUTDOWN_TIMEOUT; op_now() < deadline; usleep(2000)) {
        struct op_lock_holder holder;
        if (!op_lock_is_held(directory, &holder) || holder.pid != pid)
            return true;
    }
    return false;
}

/* The daemon has written everything by now, but a script should not find its process either. */
static void await_exit(const struct op_lock_holder *holder)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/%d/exe", holder->pid);
    for (uint64_t deadline = op_now() + OP_SECOND; op_now() < deadline && !access(path, F_OK);)
        usleep(1000);
}

void op_control_shutdown(const char *session_dir)
{
    int directory = open_directory(session_dir);
    struct op_lock_holder holder;
    if (directory < 0 || !op_lock_is_held(directory, &holder)) {
        op_notice("no daemon is running on %s", session_dir);
        op_close(&directory);
        return;
    }
    if (!is_recorder(&holder))
        op_die("%s is locked by pid %d, which here is no oprofiled or operf; end it from the "
               "container that it runs in",
               session_dir, holder.pid);
    if (kill(holder.pid, SIGTERM) && errno != ESRCH)
        op_die("cannot end the daemon (pid %d): %m; use sudo", holder.pid);
    kill(holder.pid, SIGCONT);
    if (!await_unlock(directory, holder.pid)) {
        kill(holder.pid, SIGKILL);
        await_unlock(directory, holder.pid);
        op_die("the daemon did not end in %" PRIu64 " seconds and was killed, which costs its last "
               "samples; see its log in %s/%s/",
               SHUTDOWN_TIMEOUT / OP_SECOND, session_dir, OP_SAMPLES_NAME);
    }
    await_exit(&holder);
    close(directory);
}

static void print_json(bool running, const struct op_status *status, json_t *runtimes)
{
    json_t *root = json_pack(
        "{sb sb so sI sI sI sI sI sI sI sI}", "running", running, "sampling", status->sampling,
        "pid", running ? json_integer((json_int_t)status->pid) : json_null(), "samples",
        (json_int_t)status->samples, "lost", (json_int_t)status->lost, "mappings",
        (json_int_t)status->mappings, "commands_accepted", (json_int_t)status->commands_accepted,
        "commands_rejected", (json_int_t)status->commands_rejected, "mappings_refused",
        (json_int_t)status->mappings_refused, "unknown", (json_int_t)status->unknown,
        "files_refused", (json_int_t)status->files_refused);
    json_object_update(root, runtimes);
    op_json_print(stdout, root);
}

static const char *text_of(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key)) ?: "";
}

static void print_runtime(const json_t *group)
{
    const json_t *pids = json_object_get(group, "pids");
    const char *version = text_of(group, "version"), *reason = text_of(group, "reason");
    printf("%s: %s%s%s in %s (pid", *reason ? "Not followed" : "Followed", text_of(group, "name"),
           *version ? " " : "", version, text_of(group, "program"));
    for (size_t i = 0; i < json_array_size(pids); i++)
        printf("%s %lld", i ? "," : "", json_integer_value(json_array_get(pids, i)));
    json_int_t more =
        json_integer_value(json_object_get(group, "processes")) - (json_int_t)json_array_size(pids);
    if (more > 0)
        printf(" and %lld more", more);
    printf(")%s%s\n", *reason ? ": " : "", reason);
}

static void print_runtimes(const json_t *runtimes)
{
    const json_t *groups = json_object_get(runtimes, "runtimes");
    json_int_t unlisted = json_integer_value(json_object_get(runtimes, "runtimes_unlisted"));
    for (size_t i = 0; i < json_array_size(groups); i++)
        print_runtime(json_array_get(groups, i));
    if (unlisted)
        printf("Runtimes: %lld more processes are not listed\n", unlisted);
    if (json_is_null(groups))
        puts("Runtimes: listed only for those who may read the profile");
}

static void print_text(bool running, const struct op_status *status)
{
    if (!running) {
        puts("Daemon not running");
        return;
    }
    printf("Daemon %s: pid %" PRIu64 "\n", status->sampling ? "running" : "paused", status->pid);
    printf("Samples: %" PRIu64 " (%" PRIu64 " lost)\n", status->samples, status->lost);
    printf("Mappings: %" PRIu64 " (%" PRIu64 " refused)\n", status->mappings,
           status->mappings_refused);
    printf("Commands: %" PRIu64 " accepted, %" PRIu64 " rejected%s\n", status->commands_accepted,
           status->commands_rejected, status->commands_rejected ? " (the log says why)" : "");
    if (status->files_refused)
        printf("Files: %" PRIu64
               " not held for lack of descriptors (raise the daemon's ulimit -n)\n",
               status->files_refused);
}

void op_control_status(const char *session_dir, const struct op_settings *settings, bool json)
{
    /* The flush makes the counts include every command that was written before this call. */
    struct op_error error;
    int flushed = op_daemon_flush(session_dir, STATUS_TIMEOUT, &error);
    if (flushed && flushed != -ESRCH && flushed != -EACCES)
        op_notice("%s", error.text);

    int directory = open_directory(session_dir);
    struct op_lock_holder holder = {0};
    struct op_status status = {0};
    bool running = directory >= 0 && op_lock_is_held(directory, &holder);
    if (directory >= 0)
        op_status_read(directory, &status);
    json_t *runtimes = op_runtime_list_read(running ? directory : -1);
    op_close(&directory);
    if (running && status.pid != (uint64_t)holder.pid)
        status = (struct op_status){.pid = (uint64_t)holder.pid};
    status.sampling &= running;

    if (json) {
        print_json(running, &status, runtimes);
    } else {
        print_text(running, &status);
        print_runtimes(runtimes);
        op_settings_print(settings, stdout);
    }
    json_decref(runtimes);
}
