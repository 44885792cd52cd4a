/*
 * The runtimes' paths differ, but in all of them one folder ends with the id, or with the id and
 * ".scope": /docker/ID, docker-ID.scope, libpod-ID.scope, kubepods-podUID.slice:cri-containerd:ID.
 */
#include "libutil/container.h"

#include <ctype.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "libutil/array.h"
#include "libutil/text.h"

#define HEX_DIGITS "0123456789abcdef"
#define SHORT_ID_LENGTH 12 /* as the runtimes' own commands show an id */

/* Returns the length of `folder` without the suffix, or 0 if it does not end with that. */
static size_t length_before(const char *folder, const char *suffix)
{
    size_t length = strlen(folder), cut = strlen(suffix);
    return length > cut && !strcmp(folder + length - cut, suffix) ? length - cut : 0;
}

static const char *after(const char *folder, const char *prefix)
{
    return strncmp(folder, prefix, strlen(prefix)) ? NULL : folder + strlen(prefix);
}

static bool take_id(const char *folder, struct op_container *container)
{
    size_t end = length_before(folder, ".scope") ?: strlen(folder);
    if (end < OP_CONTAINER_ID_LENGTH)
        return false;
    const char *id = folder + end - OP_CONTAINER_ID_LENGTH;
    if (strspn(id, HEX_DIGITS) != OP_CONTAINER_ID_LENGTH ||
        (id > folder && isalnum((unsigned char)id[-1])))
        return false;
    memcpy(container->id, id, OP_CONTAINER_ID_LENGTH);
    snprintf(container->name, sizeof container->name, "%.*s", SHORT_ID_LENGTH, id);
    return true;
}

/* In a slice's name, the dashes of the uid are underscores. A static pod's uid has none. */
static void take_pod_uid(const char *folder, struct op_container *container)
{
    const char *dash = strstr(folder, "-pod"), *uid = after(dash ? dash + 1 : folder, "pod");
    size_t length = uid ? strspn(uid, HEX_DIGITS "-_") : 0;
    if (length != OP_POD_UID_LENGTH && length != 32)
        return;
    snprintf(container->pod_uid, sizeof container->pod_uid, "%.*s", (int)length, uid);
    for (char *at = container->pod_uid; (at = strchr(at, '_'));)
        *at = '-';
}

static void take_user(const char *folder, struct op_container *container)
{
    const char *digits = after(folder, "user-");
    size_t length = digits ? length_before(digits, ".slice") : 0;
    uint64_t user;
    if (length && op_parse_decimal(digits, length, &user) && user < UINT32_MAX)
        container->user = (uint32_t)user;
}

static bool is_unit(const char *folder)
{
    static const char *const suffixes[] = {".service", ".scope", ".socket", ".mount", ".swap"};
    for (size_t i = 0; i < OP_COUNT_OF(suffixes); i++)
        if (length_before(folder, suffixes[i]))
            return true;
    return false;
}

void op_container_parse(const char *cgroup, struct op_container *container)
{
    *container = (struct op_container){0};
    bool is_below_lxc = false;
    while (*(cgroup += strspn(cgroup, "/"))) {
        char folder[NAME_MAX + 1];
        size_t length = strcspn(cgroup, "/");
        snprintf(folder, sizeof folder, "%.*s", (int)OP_MIN(length, NAME_MAX), cgroup);
        cgroup += length;
        if (!container->user)
            take_user(folder, container);
        take_pod_uid(folder, container);
        if (take_id(folder, container))
            return;
        const char *lxc_name = is_below_lxc ? folder : after(folder, "lxc.payload.");
        if (lxc_name || is_unit(folder))
            snprintf(container->name, sizeof container->name, "%s", lxc_name ? lxc_name : folder);
        if (lxc_name)
            return;
        is_below_lxc = !strcmp(folder, "lxc");
    }
}
