#include "libsession/control/directory.h"

#include <fcntl.h>
#include <grp.h>
#include <limits.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "libsession/control/lock.h"
#include "libsession/write/retention.h"
#include "libutil/io.h"
#include "libutil/text.h"

enum {
    LINK_DEPTH_LIMIT = 8 /* nested symbolic links in the path; more are refused as a loop */
};

#define ACCESS_ACL "system.posix_acl_access"
#define DEFAULT_ACL "system.posix_acl_default"

static bool id_from_environment(const char *name, uint32_t *id)
{
    const char *text = getenv(name);
    uint64_t number;
    if (!text || !op_parse_decimal(text, strlen(text), &number) || number >= UINT32_MAX)
        return false;
    *id = (uint32_t)number;
    return true;
}

static void choose_owner(struct op_session_dir *dir)
{
    dir->owner = geteuid();
    dir->owner_group = OP_NO_GROUP;
    if (!dir->owner && id_from_environment("SUDO_UID", &dir->owner))
        id_from_environment("SUDO_GID", &dir->owner_group);
}

bool op_session_dir_trusts(const struct op_session_dir *dir, uid_t user)
{
    return !user || user == dir->owner || user == geteuid();
}

static struct op_access access_for(const struct op_session_dir *dir, gid_t group, mode_t owner_bits,
                                   mode_t group_bits)
{
    if (group == OP_NO_GROUP)
        return (struct op_access){dir->owner, dir->owner_group, owner_bits};
    return (struct op_access){dir->owner, group, owner_bits | group_bits};
}

struct op_access op_session_dir_ipc_access(const struct op_session_dir *dir, mode_t group_bits)
{
    return access_for(dir, dir->ipc_group, 0600, group_bits);
}

struct op_access op_session_dir_read_access(const struct op_session_dir *dir, bool folder)
{
    return access_for(dir, dir->read_group, folder ? 0700 : 0600, folder ? 0050 : 0040);
}

/* Under sudo, a new folder goes to the invoking user only if they could have made it themselves. */
static int make_folder(const struct op_session_dir *dir, int parent, const struct stat *above,
                       const char *name)
{
    if (mkdirat(parent, name, 0755))
        return errno == EEXIST ? 0 : -errno;
    int fd = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    struct stat made = {0};
    int status = fd < 0 || fstat(fd, &made) ? -errno : 0;
    /* Through an inherited ACL, the folder's owner would get whatever a group is given below. */
    if (!status && made.st_uid == geteuid() && !op_session_dir_trusts(dir, above->st_uid)) {
        fremovexattr(fd, DEFAULT_ACL);
        fremovexattr(fd, ACCESS_ACL);
    }
    if (!status && made.st_uid == geteuid() &&
        (above->st_uid == dir->owner || above->st_mode & S_IWOTH))
        status = op_access_apply(
            fd, (struct op_access){dir->owner, dir->owner_group, made.st_mode & 07777});
    op_close(&fd);
    return status;
}

static int open_path(const struct op_session_dir *dir, int from, const char *path, int depth);

/* Opens or makes one part of a path. Returns -EXDEV for a link that an untrusted user controls. */
static int open_part(const struct op_session_dir *dir, int parent, const char *name, int depth)
{
    struct stat above, entry;
    if (fstat(parent, &above))
        return -errno;
    int fd = openat(parent, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0 && errno == ENOENT) {
        int status = make_folder(dir, parent, &above, name);
        if (status)
            return status;
        fd = openat(parent, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    }
    if (fd < 0 || fstat(fd, &entry)) {
        op_close(&fd);
        return -errno;
    }
    if (S_ISDIR(entry.st_mode))
        return fd;

    char target[PATH_MAX] = "";
    bool is_link = S_ISLNK(entry.st_mode) && readlinkat(fd, "", target, sizeof target - 1) > 0;
    close(fd);
    if (!is_link)
        return -ENOTDIR;
    if (!op_session_dir_trusts(dir, entry.st_uid) && (!geteuid() || above.st_mode & S_IWOTH))
        return -EXDEV;
    return depth < LINK_DEPTH_LIMIT ? open_path(dir, parent, target, depth + 1) : -ELOOP;
}

/* Works like mkdir -p, but checks who owns each link on the way. */
static int open_path(const struct op_session_dir *dir, int from, const char *path, int depth)
{
    int here = openat(from, *path == '/' ? "/" : ".", O_PATH | O_CLOEXEC);
    if (here < 0)
        return -errno;
    while (here >= 0 && *(path += strspn(path, "/"))) {
        char name[NAME_MAX + 2];
        size_t length = strcspn(path, "/");
        snprintf(name, sizeof name, "%.*s", (int)length, path);
        path += length;
        int next = open_part(dir, here, name, depth);
        close(here);
        here = next;
    }
    return here;
}

/* Where each user has a group of their own, the usual umask leaves directories group-writable. */
static bool is_private_group(uid_t uid, gid_t gid)
{
    char user_text[4096], group_text[4096];
    struct passwd user, *found_user = NULL;
    struct group group, *found_group = NULL;
    getpwuid_r(uid, &user, user_text, sizeof user_text, &found_user);
    getgrgid_r(gid, &group, group_text, sizeof group_text, &found_group);
    return found_user && found_group && !strcmp(user.pw_name, group.gr_name) && !group.gr_mem[0];
}

static int check_access(const struct op_session_dir *dir, struct op_error *error)
{
    struct stat folder;
    if (fstat(dir->fd, &folder))
        return op_fail(error, -errno, "cannot examine %s: %m", dir->path);
    if (!op_session_dir_trusts(dir, folder.st_uid))
        return op_fail(error, -EPERM,
                       "%s belongs to another user (uid %u), who could tamper with it; change its "
                       "owner, or choose another --session-dir",
                       dir->path, folder.st_uid);
    /* With an ACL, the group's bits stand for whomever it names. */
    bool group_is_trusted =
        fgetxattr(dir->fd, ACCESS_ACL, NULL, 0) <= 0 &&
        (folder.st_gid == dir->ipc_group || is_private_group(folder.st_uid, folder.st_gid));
    if (folder.st_mode & S_IWOTH || (folder.st_mode & S_IWGRP && !group_is_trusted))
        return op_fail(error, -EPERM,
                       "other users may write to %s and could tamper with it; run 'chmod go-w' on "
                       "it, or choose another --session-dir",
                       dir->path);
    return 0;
}

/* Users who are given the pipe or the profile must be able to reach it. */
static void allow_traversal(const struct op_session_dir *dir)
{
    struct stat folder;
    if (!fstat(dir->fd, &folder) && (dir->ipc_group != OP_NO_GROUP ||
                                     dir->read_group != OP_NO_GROUP || folder.st_uid != dir->owner))
        fchmod(dir->fd, (folder.st_mode & 07777) | S_IXGRP | S_IXOTH);
}

static int claim(struct op_session_dir *dir, const char *path, struct op_error *error)
{
    int place = open_path(dir, AT_FDCWD, path, 0);
    dir->fd = place < 0 ? -1 : openat(place, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int status = place < 0 ? place : dir->fd < 0 ? -errno : 0;
    op_close(&place);
    if (status == -EXDEV)
        return op_fail(error, -EPERM,
                       "%s leads through a link that belongs to another user; give the real path, "
                       "or choose another --session-dir",
                       dir->path);
    if (status)
        return op_fail(error, status, "cannot make the session directory %s: %m; %s", dir->path,
                       status == -EACCES ? "use sudo, or choose another with --session-dir"
                                         : "choose another with --session-dir");
    status = check_access(dir, error);
    if (status)
        return status;
    dir->lock = op_lock_take(dir->fd, dir->path, error);
    if (dir->lock < 0)
        return dir->lock;
    allow_traversal(dir);
    return 0;
}

int op_session_dir_samples(const struct op_session_dir *dir)
{
    return op_entry_claim_folder(dir->fd, OP_SAMPLES_NAME, op_session_dir_read_access(dir, true));
}

int op_session_dir_current(const struct op_session_dir *dir)
{
    int samples = op_session_dir_samples(dir);
    if (samples < 0)
        return samples;
    int current =
        op_entry_claim_folder(samples, OP_CURRENT_PROFILE, op_session_dir_read_access(dir, true));
    close(samples);
    return current;
}

static int share_segment(int folder, const char *name, void *context)
{
    int fd = op_entry_open(folder, name, O_RDONLY);
    if (fd >= 0)
        op_access_apply(fd, op_session_dir_read_access(context, false));
    op_close(&fd);
    return 0;
}

/* An earlier run may have had another owner or group, and its segments are part of the profile. */
static int prepare_profile(struct op_session_dir *dir, struct op_error *error)
{
    int current = op_session_dir_current(dir);
    if (current < 0)
        return op_fail(error, current, "cannot use %s/%s/%s: %m; %s", dir->path, OP_SAMPLES_NAME,
                       OP_CURRENT_PROFILE,
                       current == -ENOTDIR ? "remove the link or file that stands for a folder"
                       : current == -EPERM ? "check its owner, and that you are in --read-group"
                                           : "choose another --session-dir");
    op_entry_each(current, share_segment, dir);
    close(current);
    return 0;
}

static char *absolute_path(const char *path)
{
    if (*path == '/')
        return strdup(path);
    char *here = getcwd(NULL, 0), *joined = NULL;
    if (here && asprintf(&joined, "%s/%s", here, path) < 0)
        joined = NULL;
    free(here);
    return joined;
}

int op_session_dir_open(struct op_session_dir *dir, const char *path, gid_t ipc_group,
                        gid_t read_group, uint64_t max_size, struct op_error *error)
{
    *dir = (struct op_session_dir){
        .fd = -1, .lock = -1, .ipc_group = ipc_group, .read_group = read_group};
    if (!*path)
        return op_fail(error, -EINVAL, "--session-dir is empty; give it a directory");
    dir->path = absolute_path(path);
    if (!dir->path)
        return op_fail(error, -errno, "cannot find the session directory %s: %m", path);
    choose_owner(dir);
    int status = claim(dir, path, error);
    /* Only the lock's write fails like this in a directory that has passed the checks. */
    if ((status == -ENOSPC || status == -EDQUOT) && dir->fd >= 0) {
        int current = op_session_dir_current(dir);
        if (current >= 0 && op_segments_make_room(current, max_size, status)) {
            op_close(&dir->fd);
            status = claim(dir, path, error);
        }
        op_close(&current);
    }
    if (!status)
        status = prepare_profile(dir, error);
    if (status)
        op_session_dir_close(dir);
    return status;
}

void op_session_dir_close(struct op_session_dir *dir)
{
    op_lock_release(dir->fd, &dir->lock);
    op_close(&dir->fd);
    free(dir->path);
    dir->path = NULL;
}

bool op_session_dir_is_locked(const struct op_session_dir *dir)
{
    return op_entry_is(dir->fd, OP_LOCK_NAME, dir->lock);
}

int op_session_dir_repair(const struct op_session_dir *dir, struct op_error *error)
{
    if (op_session_dir_is_locked(dir))
        return 0;
    struct op_session_dir fresh = *dir;
    fresh.fd = -1;
    fresh.lock = op_lock_take(dir->fd, dir->path, error);
    int status = fresh.lock < 0 ? fresh.lock : 0;
    if (status == -ENOENT)
        status = claim(&fresh, dir->path, error);
    if (!status && ((fresh.fd >= 0 && dup3(fresh.fd, dir->fd, O_CLOEXEC) < 0) ||
                    dup3(fresh.lock, dir->lock, O_CLOEXEC) < 0))
        status = op_fail(error, -errno, "cannot take %s again: %m", dir->path);
    op_close(&fresh.fd);
    op_close(&fresh.lock);
    return status ? status : 1;
}

int op_session_dir_retire_current(const struct op_session_dir *dir, struct op_error *error)
{
    int samples = op_session_dir_samples(dir);
    int status = samples < 0 ? samples : 0;
    if (!status && unlinkat(samples, OP_CURRENT_PROFILE, AT_REMOVEDIR) && errno != ENOENT) {
        status = op_entry_remove(samples, OP_PREVIOUS_PROFILE);
        if (!status && renameat(samples, OP_CURRENT_PROFILE, samples, OP_PREVIOUS_PROFILE))
            status = -errno;
    }
    op_close(&samples);
    if (status)
        return op_fail(error, status, "cannot replace %s/%s/%s: %m; remove it, or use --append",
                       dir->path, OP_SAMPLES_NAME, OP_PREVIOUS_PROFILE);
    return 0;
}
