#include "daemon/feeds/jit/v8_log.h"

#include <dirent.h>
#include <fcntl.h>

#include "libproc/user_file.h"
#include "libruntime/js/js.h"
#include "libutil/io.h"

static bool is_unused(int fd)
{
    char text[16384];
    ssize_t size = op_pread_all(fd, text, sizeof text - 1, 0);
    if (size < 0)
        return false;
    text[size] = '\0';
    return op_js_log_is_unused(text);
}

static void remove_if_unused(const struct op_proc_owner *owner, int folder, const char *name)
{
    struct stat status;
    const char *reason;
    int found = op_user_find(owner, folder, name, O_NOFOLLOW);
    int fd =
        found >= 0 && !fstat(found, &status) ? op_user_open(owner, found, &status, &reason) : -1;
    if (fd >= 0 && is_unused(fd))
        op_user_remove(owner, folder, name, &status);
    op_close(&fd);
    op_close(&found);
}

void op_jit_remove_v8_logs(const struct op_proc_owner *owner, int folder)
{
    int fd = openat(folder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *listing = fd >= 0 ? fdopendir(fd) : NULL;
    if (!listing) {
        op_close(&fd);
        return;
    }
    for (struct dirent *entry; (entry = readdir(listing));) {
        if (op_js_is_log_name(entry->d_name, owner->inner_pid))
            remove_if_unused(owner, folder, entry->d_name);
    }
    closedir(listing);
}
