#include "libkernel/perf/cpus.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>

#include "libproc/lines.h"
#include "libutil/io.h"
#include "libutil/text.h"

enum {
    CPU_LIMIT = 65536 /* above what any kernel supports; a list with more is malformed */
};

static bool take_cpu(const char **text, uint64_t *cpu)
{
    const char *digits = *text;
    *text += strspn(digits, "0123456789");
    return op_parse_decimal(digits, (size_t)(*text - digits), cpu) && *cpu < CPU_LIMIT;
}

int op_cpus_parse(const char *text, struct op_id_list *cpus)
{
    cpus->count = 0;
    while (*(text += strspn(text, ", \t\r\n"))) {
        uint64_t first, last;
        if (!take_cpu(&text, &first))
            return -EBADMSG;
        last = first;
        if (*text == '-') {
            text++;
            if (!take_cpu(&text, &last) || last < first)
                return -EBADMSG;
        }
        if (cpus->count + (last - first) >= CPU_LIMIT)
            return -EBADMSG;
        for (uint64_t cpu = first; cpu <= last; cpu++)
            if (op_id_list_add(cpus, (uint32_t)cpu))
                return -ENOMEM;
    }
    return 0;
}

static int read_cpus(int root, const char *path, struct op_id_list *cpus)
{
    struct op_buffer text = {0};
    int status = op_read_file(root, path, 8 * CPU_LIMIT, &text);
    if (!status)
        status = op_cpus_parse(op_buffer_text(&text), cpus);
    op_buffer_free(&text);
    return status;
}

int op_cpus_online(int root, struct op_id_list *cpus)
{
    return read_cpus(root, "sys/devices/system/cpu/online", cpus);
}

int op_cpus_present(int root, struct op_id_list *cpus)
{
    return read_cpus(root, "sys/devices/system/cpu/present", cpus);
}

struct cpuinfo_query {
    const char *key;
    char *value;
    size_t size;
};

static int visit_cpuinfo(void *context, char *line)
{
    const struct cpuinfo_query *query = context;
    const char *colon = strchr(line, ':');
    if (!colon || strncmp(line, query->key, strlen(query->key)) != 0)
        return 0;
    snprintf(query->value, query->size, "%s", colon + 1 + strspn(colon + 1, " "));
    return 1;
}

static bool ask_cpuinfo(int root, const char *key, char *value, size_t size)
{
    struct cpuinfo_query query = {key, value, size};
    return op_visit_lines(root, "proc/cpuinfo", visit_cpuinfo, &query) == 1;
}

uint32_t op_cpu_mhz(int root)
{
    int64_t khz;
    char text[32];
    if (op_read_number(root, "sys/devices/system/cpu/cpu0/cpufreq/cpuinfo_max_freq", &khz))
        return (uint32_t)(khz / 1000);
    return ask_cpuinfo(root, "cpu MHz", text, sizeof text) ? (uint32_t)strtoul(text, NULL, 10) : 0;
}

void op_cpu_model(int root, char *model, size_t size)
{
    char maker[16], part[16];
    if (ask_cpuinfo(root, "model name", model, size))
        return;
    /* An Arm CPU has no name, only the numbers of its maker and its design. */
    if (ask_cpuinfo(root, "CPU implementer", maker, sizeof maker) &&
        ask_cpuinfo(root, "CPU part", part, sizeof part))
        snprintf(model, size, "Arm, implementer %s, part %s", maker, part);
    else
        snprintf(model, size, "unknown");
}

static int add_core_pmu(int devices, const char *name, struct op_core_pmus *pmus)
{
    char path[NAME_MAX + sizeof "/cpus"];
    struct op_id_list cpus = {0};
    int64_t type;
    snprintf(path, sizeof path, "%s/type", name);
    if (!op_read_number(devices, path, &type))
        return 0;
    snprintf(path, sizeof path, "%s/cpus", name);
    int status = read_cpus(devices, path, &cpus);
    if (!status)
        status = OP_ARRAY_APPEND(pmus, (struct op_core_pmu){(uint32_t)type, cpus});
    if (status)
        OP_ARRAY_FREE(&cpus);
    return status == -ENOMEM ? status : 0;
}

int op_core_pmus_read(int root, struct op_core_pmus *pmus)
{
    DIR *devices = op_open_listing(root, "sys/bus/event_source/devices");
    if (!devices)
        return errno == ENOMEM ? -ENOMEM : 0;
    int status = 0;
    for (const struct dirent *entry; !status && (entry = readdir(devices));)
        status = add_core_pmu(dirfd(devices), entry->d_name, pmus);
    closedir(devices);
    return status;
}

void op_core_pmus_free(struct op_core_pmus *pmus)
{
    for (size_t i = 0; i < pmus->count; i++)
        OP_ARRAY_FREE(&pmus->items[i].cpus);
    OP_ARRAY_FREE(pmus);
}
