/*
 * The runtimes' sockets would give names too, but whoever may use one is root, and a runtime that
 * hangs would hang us. JSON is parsed only in the sandbox. A container in a user's slice is looked
 * for only in that user's files and with their rights, so they cannot take the name of another's.
 */
#include "daemon/helper/container_files.h"

#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "libproc/lines.h"
#include "libproc/user_file.h"
#include "libutil/io.h"
#include "libutil/text.h"

/* No runtime allows other characters in a name, so a file that has them is not believed. */
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-/"

struct search {
    int root;
    struct op_loader_client *parser;
    const struct op_container *container;
    struct op_proc_owner owner;
    char home[PATH_MAX]; /* of the container's user */
    char *name;
};

static bool take_name(struct search *search, const char *name)
{
    size_t length = strlen(name);
    if (!length || length >= OP_CONTAINER_NAME_SIZE || name[strspn(name, NAME_CHARACTERS)])
        return false;
    memcpy(search->name, name, length + 1);
    return true;
}

/* Returns what the sandbox reads in the file, which lasts until the next question; or "". */
static const char *ask(struct search *search, enum op_container_file kind, const char *path)
{
    struct stat status;
    const char *reason;
    int found = op_user_find(&search->owner, search->root, path, 0);
    int fd = found < 0 || fstat(found, &status)
                 ? -1
                 : op_user_open(&search->owner, found, &status, &reason);
    op_close(&found);
    struct op_container_question question = {.kind = (uint8_t)kind};
    memcpy(question.id, search->container->id, sizeof question.id);
    struct op_loader_request request = {.question = OP_LOADER_CONTAINER,
                                        .parse.size = sizeof question};
    struct op_cursor answer;
    bool is_answered =
        fd >= 0 && !op_loader_client_inspect(search->parser, &request, fd, &question, &answer);
    op_close(&fd);
    return is_answered ? op_cursor_string(&answer) : "";
}

__attribute__((format(printf, 3, 4))) static bool
try_file(struct search *search, enum op_container_file kind, const char *format, ...)
{
    char path[PATH_MAX];
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(path, sizeof path, format, arguments);
    va_end(arguments);
    return length < (int)sizeof path && take_name(search, ask(search, kind, path));
}

/* Calls `try_entry` for the entries of a folder of root's until it returns true. */
static bool try_folder(struct search *search, const char *path,
                       bool (*try_entry)(struct search *, const char *folder, char *entry))
{
    int found = op_user_find(NULL, search->root, path, O_DIRECTORY);
    DIR *listing = found < 0 ? NULL : op_open_listing(found, ".");
    op_close(&found);
    if (!listing)
        return false;
    bool is_named = false;
    for (struct dirent *entry; !is_named && (entry = readdir(listing));)
        is_named = entry->d_name[0] != '.' && try_entry(search, path, entry->d_name);
    closedir(listing);
    return is_named;
}

static bool try_docker(struct search *search, const char *base, const char *folder)
{
    return try_file(search, OP_DOCKER_CONTAINER, "%s/%s/containers/%s/config.v2.json", base, folder,
                    search->container->id);
}

static bool try_system_docker(struct search *search)
{
    if (try_docker(search, "", "var/lib/docker") ||
        try_docker(search, "", "var/snap/docker/common/var-lib-docker"))
        return true;
    const char *chosen = ask(search, OP_DOCKER_SETTINGS, "etc/docker/daemon.json");
    return *chosen && try_docker(search, "", chosen);
}

/* A container that is run with --rm is in a list of its own. */
static bool try_podman(struct search *search, const char *base, const char *folder)
{
    static const char *const drivers[] = {"overlay", "vfs", "btrfs", "zfs"};
    for (size_t i = 0; i < 2 * OP_COUNT_OF(drivers); i++)
        if (try_file(search, OP_PODMAN_LIST, "%s/%s/containers/storage/%s-containers/%s.json", base,
                     folder, drivers[i / 2], i % 2 ? "volatile-containers" : "containers"))
            return true;
    return false;
}

static bool try_containerd_namespace(struct search *search, const char *folder, char *entry)
{
    return try_file(search, OP_OCI_BUNDLE, "%s/%s/%s/config.json", folder, entry,
                    search->container->id);
}

/* The second folder is that of k3s, and the file is CRI-O's. */
static bool try_bundles(struct search *search)
{
    return try_folder(search, "run/containerd/io.containerd.runtime.v2.task",
                      try_containerd_namespace) ||
           try_folder(search, "run/k3s/containerd/io.containerd.runtime.v2.task",
                      try_containerd_namespace) ||
           try_file(search, OP_OCI_BUNDLE,
                    "run/containers/storage/overlay-containers/%s/userdata/config.json",
                    search->container->id);
}

/* The kubelet links each container's log as POD_NAMESPACE_CONTAINER-ID.log. */
static bool try_container_log(struct search *search, const char *folder, char *entry)
{
    (void)folder;
    char *id = strstr(entry, search->container->id), name[2 * NAME_MAX];
    if (!id || id == entry)
        return false;
    id[-1] = '\0';
    const char *pod = strsep(&entry, "_"), *space = strsep(&entry, "_");
    if (!entry)
        return false;
    snprintf(name, sizeof name, "%s/%s/%s", space, pod, entry);
    return take_name(search, name);
}

/* It keeps each pod's logs in a folder NAMESPACE_POD_UID. */
static bool try_pod_logs(struct search *search, const char *folder, char *entry)
{
    (void)folder;
    char name[2 * NAME_MAX];
    const char *space = strsep(&entry, "_"), *pod = strsep(&entry, "_");
    if (!entry || strcmp(entry, search->container->pod_uid) != 0)
        return false;
    snprintf(name, sizeof name, "%s/%s", space, pod);
    return take_name(search, name);
}

/* getpwuid() is not used, because it may ask a socket or a server. */
static int take_account(void *context, char *line)
{
    struct search *search = context;
    const char *fields[6];
    for (size_t i = 0; i < OP_COUNT_OF(fields); i++)
        fields[i] = strsep(&line, ":") ?: "";
    uint64_t uid, gid;
    if (!op_parse_decimal(fields[2], strlen(fields[2]), &uid) || uid != search->container->user ||
        !op_parse_decimal(fields[3], strlen(fields[3]), &gid))
        return 0;
    search->owner = (struct op_proc_owner){.uid = (uint32_t)uid, .gid = (uint32_t)gid};
    snprintf(search->home, sizeof search->home, "%s", fields[5]);
    return 1;
}

bool op_container_find_name(int root, struct op_loader_client *parser,
                            const struct op_container *container,
                            char name[static OP_CONTAINER_NAME_SIZE])
{
    struct search search = {root, parser, container, {geteuid(), getegid(), 0}, "", name};
    *name = '\0';
    if (container->user)
        return op_visit_lines(root, "etc/passwd", take_account, &search) != 1 ||
               try_podman(&search, search.home, ".local/share") ||
               try_docker(&search, search.home, ".local/share/docker");

    bool is_in_pod = *container->pod_uid;
    if (try_system_docker(&search) || try_bundles(&search) ||
        (is_in_pod ? try_folder(&search, "var/log/containers", try_container_log)
                   : try_podman(&search, "", "var/lib")))
        return true;
    if (is_in_pod)
        try_folder(&search, "var/log/pods", try_pod_logs);
    return false;
}
