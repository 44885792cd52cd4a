#include "daemon/feeds/jit/launch.h"

#include <ftw.h>
#include <stdio.h>

#include "libruntime/runtimes.h"

/* Sets a runtime's variable. If that holds a list, our flags go first, so that the user's override
 * them. Any other value that the user has set is kept. */
static bool switch_on(const struct op_runtime *runtime, struct op_log *notices)
{
    const char *old = getenv(runtime->variable) ?: "";
    struct op_buffer value = {0};
    runtime->put_switches(&value, notices);
    bool keep = *old && (!runtime->variable_is_list || strstr(old, op_buffer_text(&value)));
    if (*old)
        op_buffer_printf(&value, " %s", old);
    bool done = (keep || !setenv(runtime->variable, op_buffer_text(&value), true)) && !value.failed;
    op_buffer_free(&value);
    return done;
}

bool op_jit_launch_prepare(struct op_jit_launch *launch, struct op_log *notices)
{
    for (const struct op_runtime *const *runtime = op_runtimes; *runtime; runtime++) {
        if (!switch_on(*runtime, notices))
            return false;
    }
    /* Without JITDUMPDIR, LLVM would leave a tree of folders in the home directory. */
    *launch = (struct op_jit_launch){"/tmp/operf-jit-XXXXXX"};
    if (*(getenv("JITDUMPDIR") ?: "") || !mkdtemp(launch->folder))
        launch->folder[0] = '\0';
    return !*launch->folder || !setenv("JITDUMPDIR", launch->folder, true);
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)status, (void)type, (void)place;
    remove(path);
    return 0;
}

void op_jit_launch_finish(const struct op_jit_launch *launch)
{
    if (*launch->folder)
        nftw(launch->folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}
