#include "libruntime/java/java.h"

#include <stdlib.h>
#include <string.h>

#include "libutil/private_file.h"

static void put_switches(struct op_buffer *value, struct op_log *notices)
{
    char *agent = op_find_private_file("libjvmti_oprofile.so", NULL);
    /* The JVM takes what follows a '=' for the agent's options, and cannot escape a quote. */
    bool loadable = agent && !strpbrk(agent, "\"=");
    if (agent && !loadable)
        op_log(notices, "Java cannot load %s, so its code gets no lines: install to a plainer path",
               agent);
    /* Without the agent, HotSpot can still list the code that is alive at its exit. */
    if (loadable)
        op_buffer_printf(value, "\"-agentpath:%s\"", agent);
    else
        op_buffer_printf(value, "-XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit");
    op_buffer_printf(value, " -XX:+PreserveFramePointer");
    free(agent);
}

const struct op_runtime op_java_runtime = {
    .name = "Java",
    .programs = {"java"},
    .advice = "load our agent with -agentpath: or opcontrol --attach-jvm PID",
    .variable = "JAVA_TOOL_OPTIONS",
    .variable_is_list = true,
    .put_switches = put_switches,
};
