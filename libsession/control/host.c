#include "libsession/control/host.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void copy_line(char *to, size_t size, const char *from)
{
    snprintf(to, size, "%.*s", (int)strcspn(from, "\n"), from);
}

static void read_first_line(const char *path, char *text, size_t size)
{
    char line[128] = "";
    FILE *file = fopen(path, "re");
    copy_line(text, size, file && fgets(line, sizeof line, file) ? line : "");
    if (file)
        fclose(file);
}

/* The value of a line "KEY<tabs>: VALUE", or NULL for another key. */
static const char *value_of(const char *line, const char *key)
{
    if (strncmp(line, key, strlen(key)) != 0)
        return NULL;
    line += strlen(key);
    line += strspn(line, " \t");
    return *line == ':' ? line + 1 + strspn(line + 1, " \t") : NULL;
}

/* Only the first CPU's paragraph: the whole file is slow to make on a large machine. */
static void describe_cpu(struct op_host *host, struct op_run_info *run)
{
    FILE *file = fopen("/proc/cpuinfo", "re");
    if (!file)
        return;
    char *line = NULL;
    for (size_t size = 0; getline(&line, &size, file) > 1;) {
        const char *model = value_of(line, "model name"), *mhz = value_of(line, "cpu MHz");
        if (model)
            copy_line(host->cpu_model, sizeof host->cpu_model, model);
        if (mhz)
            run->cpu_mhz = (uint32_t)strtoul(mhz, NULL, 10);
    }
    free(line);
    fclose(file);
}

void op_host_describe(struct op_host *host, struct op_run_info *run)
{
    *host = (struct op_host){.cpu_model = "unknown"};
    uname(&host->system);
    read_first_line("/proc/sys/kernel/random/boot_id", host->boot_id, sizeof host->boot_id);
    run->host = host->system.nodename;
    run->boot_id = host->boot_id;
    run->kernel_release = host->system.release;
    run->architecture = host->system.machine;
    run->cpu_model = host->cpu_model;

    char kilohertz[32];
    read_first_line("/sys/devices/system/cpu/cpu0/cpufreq/cpuinfo_max_freq", kilohertz,
                    sizeof kilohertz);
    uint32_t top_speed = (uint32_t)(strtoul(kilohertz, NULL, 10) / 1000);
    run->cpu_mhz = 0;
    describe_cpu(host, run);
    if (top_speed)
        run->cpu_mhz = top_speed;
}
