#include "daemon/feeds/jit/launch.h"

#include <ftw.h>
#include <stdio.h>
#include <unistd.h>

#include "libruntime/runtimes.h"

struct op_jit_launch {
    OP_ARRAY(char *) environment;
    bool failed;
    char folder[32]; /* for jitdumps; "" if none was made */
};

/* Takes `setting`, which is NULL if there was no memory for it. */
static void append(struct op_jit_launch *launch, char *setting)
{
    char **slot = setting ? OP_ARRAY_PUSH(&launch->environment) : NULL;
    if (slot) {
        *slot = setting;
    } else {
        free(setting);
        launch->failed = true;
    }
}

/* In a list, our flags go first, so that the user's override them. Any other value is kept. */
static void set_variable(struct op_jit_launch *launch, const char *name, const char *value,
                         bool is_list)
{
    const char *old = getenv(name) ?: "";
    char *setting;
    if (*old && (!is_list || strstr(old, value)))
        return;
    if (asprintf(&setting, "%s=%s%s%s", name, value, *old ? " " : "", old) < 0)
        setting = NULL;
    for (size_t i = 0; setting && i < launch->environment.count; i++) {
        if (!strncmp(launch->environment.items[i], setting, strlen(name) + 1)) {
            free(launch->environment.items[i]);
            launch->environment.items[i] = setting;
            return;
        }
    }
    append(launch, setting);
}

int op_jit_launch_prepare(struct op_log *notices, struct op_jit_launch **result,
                          struct op_error *error)
{
    struct op_jit_launch *launch = malloc(sizeof *launch);
    if (!launch)
        return op_fail_memory(error);
    *launch = (struct op_jit_launch){.folder = "/tmp/operf-jit-XXXXXX"};
    for (char **setting = environ; setting && *setting; setting++)
        append(launch, strdup(*setting));

    for (const struct op_runtime *const *next = op_runtimes; *next; next++) {
        const struct op_runtime *runtime = *next;
        struct op_buffer value = {0};
        runtime->put_switches(&value, notices);
        set_variable(launch, runtime->variable, op_buffer_text(&value), runtime->variable_is_list);
        launch->failed |= value.failed;
        op_buffer_free(&value);
    }
    /* Without this, LLVM would leave a tree of folders in the home directory. */
    const char *users_folder = getenv("JITDUMPDIR") ?: "";
    if (!*users_folder && mkdtemp(launch->folder))
        set_variable(launch, "JITDUMPDIR", launch->folder, false);
    else
        launch->folder[0] = '\0';

    /* The last item is the NULL that ends an environment. */
    if (launch->failed || !OP_ARRAY_PUSH(&launch->environment)) {
        op_jit_launch_finish(launch);
        return op_fail_memory(error);
    }
    *result = launch;
    return 0;
}

char **op_jit_launch_environment(const struct op_jit_launch *launch)
{
    return launch->environment.items;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)status, (void)type, (void)place;
    remove(path);
    return 0;
}

void op_jit_launch_finish(struct op_jit_launch *launch)
{
    if (!launch)
        return;
    if (*launch->folder)
        nftw(launch->folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
    for (size_t i = 0; i < launch->environment.count; i++)
        free(launch->environment.items[i]);
    OP_ARRAY_FREE(&launch->environment);
    free(launch);
}
