#include "daemon/feeds/jit/launch.h"

#include <ftw.h>
#include <stdbool.h>
#include <stdio.h>
#include <unistd.h>

#include "libutil/array.h"
#include "libutil/private_file.h"

#define NODE_FRAMES " --interpreted-frames-native-stack"
#define NODE_WITH_LINES "--perf-basic-prof --perf-prof --perf-prof-unwinding-info" NODE_FRAMES
#define NODE_WITHOUT_LOG "--perf-basic-prof-only-functions" NODE_FRAMES
#define PYPY_LOG "jit-backend-addr:/tmp/pypy-%d.log"

struct op_jit_launch {
    OP_ARRAY(char *) environment;
    bool failed;
    char *folder;
};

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

/* Ours goes first, so that a flag of the user's overrides it. */
static void prepend(struct op_jit_launch *launch, const char *name, const char *value)
{
    const char *old = getenv(name);
    char *setting;
    if (old && *old && strstr(old, value))
        return;
    if (asprintf(&setting, "%s=%s%s%s", name, value, old && *old ? " " : "", old ? old : "") < 0) {
        launch->failed = true;
        return;
    }
    for (size_t i = 0; i < launch->environment.count; i++) {
        if (!strncmp(launch->environment.items[i], setting, strlen(name) + 1)) {
            free(launch->environment.items[i]);
            launch->environment.items[i] = setting;
            return;
        }
    }
    append(launch, setting);
}

static bool is_set(const char *name)
{
    const char *value = getenv(name);
    return value && *value;
}

static void set_default(struct op_jit_launch *launch, const char *name, const char *value)
{
    if (!is_set(name))
        prepend(launch, name, value);
}

static void switch_on_java(struct op_jit_launch *launch, struct op_log *notices)
{
    char *agent = op_find_private_file("libjvmti_oprofile.so", NULL), *switches;
    /* Without the agent, HotSpot can still list the code that is alive at its exit. */
    int length = agent && !strpbrk(agent, "\"=")
                     ? asprintf(&switches, "\"-agentpath:%s\" -XX:+PreserveFramePointer", agent)
                     : asprintf(&switches, "-XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit "
                                           "-XX:+PreserveFramePointer");
    if (agent && strpbrk(agent, "\"="))
        op_log(notices, "Java cannot load %s, so its code gets no lines: install to a plainer path",
               agent);
    free(agent);
    if (length < 0) {
        launch->failed = true;
        return;
    }
    prepend(launch, "JAVA_TOOL_OPTIONS", switches);
    free(switches);
}

/* LLVM would otherwise leave a tree of folders in the home directory. */
static void make_dump_folder(struct op_jit_launch *launch)
{
    char name[] = "/tmp/operf-jit-XXXXXX";
    if (is_set("JITDUMPDIR") || !mkdtemp(name))
        return;
    if ((launch->folder = strdup(name)))
        prepend(launch, "JITDUMPDIR", name);
    else
        rmdir(name);
}

int op_jit_launch_prepare(struct op_log *notices, struct op_jit_launch **result,
                          struct op_error *error)
{
    struct op_jit_launch *launch = calloc(1, sizeof *launch);
    if (!launch)
        return op_fail_memory(error);
    for (char **setting = environ; setting && *setting; setting++)
        append(launch, strdup(*setting));

    /* When V8 cannot create its log in the working directory, it prints it on stdout. */
    prepend(launch, "NODE_OPTIONS", access(".", W_OK) ? NODE_WITHOUT_LOG : NODE_WITH_LINES);
    switch_on_java(launch, notices);
    set_default(launch, "PYTHONPERFSUPPORT", "1");
    set_default(launch, "PYPYLOG", PYPY_LOG);
    if (is_set("PYPYLOG") && strcmp(getenv("PYPYLOG") ?: "", PYPY_LOG) != 0)
        op_log(notices, "PYPYLOG is set, so PyPy's code will have no names: unset it");
    make_dump_folder(launch);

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
    if (launch->folder)
        nftw(launch->folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
    free(launch->folder);
    for (size_t i = 0; i < launch->environment.count; i++)
        free(launch->environment.items[i]);
    OP_ARRAY_FREE(&launch->environment);
    free(launch);
}
