#include "libutil/private_file.h"

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "libutil/array.h"

static bool find_in(const char *base, const char *folder, const char *name, char found[PATH_MAX])
{
    char path[2 * PATH_MAX];
    snprintf(path, sizeof path, "%s%s/%s", base, folder, name);
    return realpath(path, found);
}

static bool find(const char *name, char found[PATH_MAX])
{
    /* These folders are tried beside the program's own: those of a build tree, and then each tail
     * of the installed path that begins with "/lib", in case the installation was moved. */
    const char *folders[6] = {"/lib/.libs", "/lib"};
    size_t count = 2;
    for (const char *part = OP_PKGLIBDIR; part; part = strchr(part + 1, '/')) {
        if (!strncmp(part, "/lib", 4) && count < OP_COUNT_OF(folders))
            folders[count++] = part;
    }

    char prefix[PATH_MAX] = "";
    char *slash =
        readlink("/proc/self/exe", prefix, sizeof prefix - 1) > 0 ? strrchr(prefix, '/') : NULL;
    if (slash) {
        snprintf(slash, sizeof prefix - (size_t)(slash - prefix), "/..");
        for (size_t i = 0; i < count; i++) {
            if (find_in(prefix, folders[i], name, found))
                return true;
        }
    }
    return find_in("", OP_PKGLIBDIR, name, found);
}

char *op_find_private_file(const char *name, struct op_error *error)
{
    char found[PATH_MAX], *copy = NULL;
    if (!find(name, found))
        errno =
            -op_fail(error, -ENOENT, "%s is not in %s: reinstall %s", name, OP_PKGLIBDIR, PACKAGE);
    else if (!(copy = strdup(found)))
        errno = -op_fail_memory(error);
    return copy;
}

int op_preload_private_file(const char *name, bool comes_first, struct op_error *error)
{
    char *path = op_find_private_file(name, error), *list = NULL;
    if (!path)
        return -ENOENT;
    const char *others = getenv("LD_PRELOAD") ?: "";
    int status = 0;
    if (strpbrk(path, " :"))
        status = op_fail(error, -EINVAL,
                         "the loader cannot preload %s: install it in a path without spaces and "
                         "colons",
                         path);
    else if (asprintf(&list, "%s%s%s", comes_first ? path : others, *others ? ":" : "",
                      comes_first ? others : path) < 0)
        list = NULL;
    if (!status && (!list || setenv("LD_PRELOAD", list, 1)))
        status = op_fail_memory(error);
    free(list);
    free(path);
    return status;
}
