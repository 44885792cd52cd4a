/* HotSpot listens on /tmp/.java_pidPID once it gets SIGQUIT while /tmp/.attach_pidPID exists. That
 * signal kills most other programs, so it is sent only to a JVM that handles it. */
#include "tools/opcontrol/attach_jvm.h"

#include <fcntl.h>
#include <grp.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "libproc/user_file.h"
#include "libutil/clock.h"
#include "libutil/io.h"
#include "libutil/private_file.h"

/* The attach fails if the JVM takes longer to listen or to answer, or if its answer is longer. */
#define LISTEN_SECONDS 20
#define ANSWER_SECONDS 120
#define ANSWER_LIMIT 65536

struct jvm {
    uint32_t pid;
    struct op_proc_owner owner;
    bool handles_sigquit;
    int root;
    char *agent_path;
    int agent;
};

/* The child that attaches reports through this, which lies in shared memory. */
struct outcome {
    int status;
    struct op_error error;
};

static void note_libjvm(void *context, const struct op_mmap *mapping)
{
    *(bool *)context |= strstr(mapping->path, "/libjvm.so") != NULL;
}

static bool handles_sigquit(uint32_t pid)
{
    char path[32];
    struct op_buffer status = {0};
    snprintf(path, sizeof path, "/proc/%u/status", pid);
    const char *caught = op_read_file(AT_FDCWD, path, 1 << 20, &status)
                             ? NULL
                             : strstr(op_buffer_text(&status), "\nSigCgt:");
    bool handled = caught && strtoull(caught + 8, NULL, 16) >> (SIGQUIT - 1) & 1;
    op_buffer_free(&status);
    return handled;
}

static int inspect(struct jvm *jvm, struct op_error *error)
{
    bool is_jvm = false;
    int root = open("/", O_PATH | O_DIRECTORY | O_CLOEXEC);
    int status = op_proc_owner(root, jvm->pid, &jvm->owner);
    if (!status)
        status = op_proc_maps(root, jvm->pid, note_libjvm, &is_jvm);
    if (!status && (jvm->root = op_proc_open(root, jvm->pid, "root", O_PATH | O_DIRECTORY)) < 0)
        status = jvm->root;
    op_close(&root);
    if (status == -ENOENT || status == -ESRCH)
        return op_fail(error, status, "there is no process %u: jcmd -l lists the JVMs", jvm->pid);
    if (status)
        return op_fail(error, status,
                       "cannot inspect process %u (%m): run this as its user or root", jvm->pid);
    if (!is_jvm)
        return op_fail(error, -EINVAL, "process %u is not a JVM: jcmd -l lists them", jvm->pid);
    jvm->handles_sigquit = handles_sigquit(jvm->pid);
    return 0;
}

static bool is_same_file(int fd, const char *path)
{
    struct stat a, b;
    return !fstat(fd, &a) && !stat(path, &b) && op_same_file(&a, &b);
}

static int become_its_user(const struct jvm *jvm, struct op_error *error)
{
    /* A mount namespace can have our root and still a /tmp of its own. */
    bool entered = !fchdir(jvm->root) && !chroot(".");
    int tmp = openat(jvm->root, "tmp", O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (!entered && tmp >= 0 && !is_same_file(tmp, "/tmp"))
        return op_fail(error, -EPERM, "JVM %u is in a container: run this as root", jvm->pid);
    op_close(&tmp);

    uid_t uid = jvm->owner.uid;
    gid_t gid = jvm->owner.gid;
    if ((geteuid() != uid || getegid() != gid) &&
        (setgroups(0, NULL) || setresgid(gid, gid, gid) || setresuid(uid, uid, uid)))
        return op_fail(error, -errno, "cannot act as the user of JVM %u (%m): run this as root",
                       jvm->pid);
    return 0;
}

static int connect_once(const struct jvm *jvm)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "/tmp/.java_pid%u", jvm->owner.inner_pid);
    struct timeval timeout = {.tv_sec = ANSWER_SECONDS};
    struct ucred peer;
    socklen_t size = sizeof peer;
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd >= 0 &&
        (setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout) ||
         setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout) ||
         connect(fd, (struct sockaddr *)&address, sizeof address) ||
         getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) || (uint32_t)peer.pid != jvm->pid))
        op_close(&fd);
    return fd;
}

static int wake_listener(const struct jvm *jvm, struct op_error *error)
{
    if (!jvm->handles_sigquit)
        return op_fail(error, -EAGAIN,
                       "JVM %u takes no requests: wait until it has started, or start it with "
                       "-agentpath:%s",
                       jvm->pid, jvm->agent_path);
    char trigger[48];
    snprintf(trigger, sizeof trigger, "/tmp/.attach_pid%u", jvm->owner.inner_pid);
    int fd = open(trigger, O_WRONLY | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0600);
    if (fd < 0)
        return op_fail(error, -errno, "cannot create %s for JVM %u (%m): it needs a writable /tmp",
                       trigger, jvm->pid);
    op_close(&fd);

    /* The signal is sent once. After that, signal 0 only checks that the JVM is still there. */
    uint64_t deadline = op_now() + LISTEN_SECONDS * OP_SECOND;
    for (int number = SIGQUIT; fd < 0 && op_now() < deadline && !kill((pid_t)jvm->pid, number);
         number = 0) {
        usleep(10000);
        fd = connect_once(jvm);
    }
    unlink(trigger);
    return fd >= 0 ? fd
                   : op_fail(error, -ETIMEDOUT,
                             "JVM %u does not answer: if attaching is disabled, start it with "
                             "-agentpath:%s",
                             jvm->pid, jvm->agent_path);
}

/* The answer is a status line, and then "return code: N", a bare N, or the reason for a failure. */
static int check_answer(const struct jvm *jvm, const char *answer, struct op_error *error)
{
    if (!strcmp(answer, "0\n0\n") || (!strncmp(answer, "0\n", 2) && strstr(answer, "code: 0")))
        return 0;
    const char *reason = answer + strcspn(answer, "\n");
    reason += strspn(reason, "\n");
    if (!*reason)
        reason = "no reason given";
    return op_fail(error, -EIO, "JVM %u did not load the agent (%.*s): start it with -agentpath:%s",
                   jvm->pid, (int)OP_MIN(strcspn(reason, "\n"), (size_t)200), reason,
                   jvm->agent_path);
}

static int request_load(const struct jvm *jvm, int fd, const char *path, struct op_error *error)
{
    const char *words[] = {"1", "load", path, "true", ""};
    struct op_buffer message = {0};
    for (size_t i = 0; i < OP_COUNT_OF(words); i++)
        op_buffer_string(&message, words[i]);
    int status = message.failed ? -ENOMEM : op_write_all(fd, message.data, message.size);
    op_buffer_clear(&message);
    if (!status)
        status = op_read_all(fd, ANSWER_LIMIT, &message);
    status = status
                 ? op_fail(error, status, "lost the connection to JVM %u (%m): try again", jvm->pid)
                 : check_answer(jvm, op_buffer_text(&message), error);
    op_buffer_free(&message);
    return status;
}

/* A JVM in a container cannot see the installed agent, so it gets a copy in its /tmp. */
static int load_copy(const struct jvm *jvm, int connection, struct op_error *error)
{
    char path[] = "/tmp/jvmti_oprofile-XXXXXX.so";
    int copy = mkostemps(path, 3, O_CLOEXEC);
    ssize_t sent = -1;
    while (copy >= 0 && (sent = sendfile(copy, jvm->agent, NULL, 1 << 20)) > 0)
        continue;
    int status =
        sent < 0
            ? op_fail(error, -errno,
                      "cannot copy the agent to the /tmp of JVM %u (%m): make room there", jvm->pid)
            : request_load(jvm, connection, path, error);
    if (copy >= 0)
        unlink(path);
    op_close(&copy);
    return status;
}

static int attach(const struct jvm *jvm, struct op_error *error)
{
    signal(SIGPIPE, SIG_IGN);
    int status = become_its_user(jvm, error);
    if (status)
        return status;
    int fd = connect_once(jvm);
    if (fd < 0 && (fd = wake_listener(jvm, error)) < 0)
        return fd;
    bool visible = is_same_file(jvm->agent, jvm->agent_path) && !access(jvm->agent_path, R_OK);
    status = visible ? request_load(jvm, fd, jvm->agent_path, error) : load_copy(jvm, fd, error);
    op_close(&fd);
    return status;
}

static int attach_in_child(const struct jvm *jvm, struct op_error *error)
{
    struct outcome *outcome =
        mmap(NULL, sizeof *outcome, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (outcome == MAP_FAILED)
        return op_fail_memory(error);
    outcome->status = op_fail(&outcome->error, -EINTR, "the attach was interrupted: try again");
    pid_t child = fork();
    if (!child) {
        outcome->status = attach(jvm, &outcome->error);
        _exit(0);
    }
    if (child < 0)
        outcome->status = op_fail(&outcome->error, -errno, "cannot start a process: %m");
    else
        TEMP_FAILURE_RETRY(waitpid(child, NULL, 0));
    int status = outcome->status;
    if (status)
        status = op_fail(error, status, "%.511s", outcome->error.text);
    munmap(outcome, sizeof *outcome);
    return status;
}

int op_attach_jvm(uint32_t pid, struct op_error *error)
{
    struct jvm jvm = {.pid = pid, .root = -1, .agent = -1};
    jvm.agent_path = op_find_private_file("libjvmti_oprofile.so", NULL);
    if (!jvm.agent_path)
        return op_fail(error, -ENOENT,
                       "the JVMTI agent was not built: install a JDK and rebuild %s", PACKAGE);
    int status = inspect(&jvm, error);
    if (!status && (jvm.agent = open(jvm.agent_path, O_RDONLY | O_CLOEXEC)) < 0)
        status =
            op_fail(error, -errno, "cannot read %s (%m): reinstall %s", jvm.agent_path, PACKAGE);
    if (!status)
        status = attach_in_child(&jvm, error);
    op_close(&jvm.root);
    op_close(&jvm.agent);
    free(jvm.agent_path);
    return status;
}
