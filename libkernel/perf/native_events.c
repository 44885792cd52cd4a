/*
 * libpfm4 is loaded on demand. Linked in, its tables would cost every command megabytes of
 * relocations at start, for names that few runs use.
 */
#include "libkernel/perf/native_events.h"

#include <errno.h>
#include <stddef.h>

uint64_t op_raw_event_config(uint64_t code, uint64_t mask)
{
#if defined(__x86_64__) || defined(__i386__)
    /* AMD's event numbers have four more bits, far from the others. */
    return (code & 0xff) | (code & 0xf00) << 24 | mask << 8;
#else
    return code | mask;
#endif
}

#ifdef HAVE_LIBPFM

#include <dlfcn.h>
#include <perfmon/pfmlib_perf_event.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define FUNCTIONS(EACH)                                                                            \
    EACH(pfm_initialize)                                                                           \
    EACH(pfm_terminate)                                                                            \
    EACH(pfm_get_os_event_encoding)                                                                \
    EACH(pfm_get_pmu_info)                                                                         \
    EACH(pfm_get_event_info)                                                                       \
    EACH(pfm_get_event_attr_info)                                                                  \
    EACH(pfm_get_event_next)

struct op_native_events {
    void *handle;
#define DECLARE(name) __typeof__(name) *(name);
    FUNCTIONS(DECLARE)
};

struct op_native_events *op_native_events_open(void)
{
    struct op_native_events *library = calloc(1, sizeof *library);
    if (!library)
        return NULL;
    bool complete = (library->handle = dlopen("libpfm.so.4", RTLD_NOW));
#define LOAD(name) complete = complete && (library->name = dlsym(library->handle, #name));
    FUNCTIONS(LOAD)
    if (complete && library->pfm_initialize() == PFM_SUCCESS)
        return library;
    if (library->handle)
        dlclose(library->handle);
    free(library);
    return NULL;
}

void op_native_events_close(struct op_native_events *library)
{
    if (!library)
        return;
    library->pfm_terminate();
    dlclose(library->handle);
    free(library);
}

static int encode(struct op_native_events *library, const char *text, struct op_native_event *event)
{
    struct perf_event_attr attr = {0};
    pfm_perf_encode_arg_t request = {.attr = &attr, .size = sizeof request};
    int status =
        library->pfm_get_os_event_encoding(text, PFM_PLM0 | PFM_PLM3, PFM_OS_PERF_EVENT, &request);
    if (status != PFM_SUCCESS)
        return status == PFM_ERR_NOTFOUND || status == PFM_ERR_NOTSUPP ? -ENOENT : -EINVAL;

    pfm_event_info_t info = {.size = sizeof info};
    pfm_pmu_info_t pmu = {.size = sizeof pmu};
    if (library->pfm_get_event_info(request.idx, PFM_OS_PERF_EVENT, &info) != PFM_SUCCESS ||
        library->pfm_get_pmu_info(info.pmu, &pmu) != PFM_SUCCESS || pmu.type != PFM_PMU_TYPE_CORE)
        return -ENOENT;
    *event = (struct op_native_event){.pmu = pmu.name,
                                      .name = info.name,
                                      .description = info.desc,
                                      .type = attr.type,
                                      .config = attr.config,
                                      .config1 = attr.config1,
                                      .config2 = attr.config2};
    return 0;
}

int op_native_event_find(struct op_native_events *library, const char *name, const char *mask_name,
                         uint64_t mask, struct op_native_event *event)
{
    char text[512];
    if (mask_name)
        snprintf(text, sizeof text, "%s:%s", name, mask_name);
    else if (mask)
        snprintf(text, sizeof text, "%s:0x%llx", name, (unsigned long long)mask);
    else
        snprintf(text, sizeof text, "%s", name);
    return encode(library, text, event);
}

static void list_event(struct op_native_events *library, const char *pmu, int index,
                       void (*visit)(void *, const struct op_native_event *), void *context)
{
    pfm_event_info_t info = {.size = sizeof info};
    if (library->pfm_get_event_info(index, PFM_OS_PERF_EVENT, &info) != PFM_SUCCESS)
        return;
    char name[256];
    struct op_native_event event;
    bool has_masks = false;
    snprintf(name, sizeof name, "%s::%s", pmu, info.name);
    for (int i = 0; i < info.nattrs; i++) {
        pfm_event_attr_info_t mask = {.size = sizeof mask};
        if (library->pfm_get_event_attr_info(index, i, PFM_OS_PERF_EVENT, &mask) != PFM_SUCCESS ||
            mask.type != PFM_ATTR_UMASK ||
            op_native_event_find(library, name, mask.name, 0, &event))
            continue;
        has_masks = true;
        event.mask = mask.name;
        event.mask_description = mask.desc;
        visit(context, &event);
    }
    if (!has_masks && !encode(library, name, &event))
        visit(context, &event);
}

/* Finds the next core PMU of this machine after `pmu`, which starts as all zeroes. */
static bool next_core_pmu(struct op_native_events *library, pfm_pmu_info_t *pmu)
{
    /* The installed library may know more models than the header did. */
    for (int id = (int)pmu->pmu + 1; id < 4 * PFM_PMU_MAX; id++) {
        *pmu = (pfm_pmu_info_t){.size = sizeof *pmu};
        if (library->pfm_get_pmu_info((pfm_pmu_t)id, pmu) == PFM_SUCCESS && pmu->is_present &&
            pmu->type == PFM_PMU_TYPE_CORE)
            return true;
    }
    return false;
}

size_t op_native_event_codes(struct op_native_events *library, const char *name,
                             const char *mask_name, uint64_t mask, struct op_event_code *codes,
                             size_t limit)
{
    size_t count = 0;
    for (pfm_pmu_info_t pmu = {0}; count < limit && next_core_pmu(library, &pmu);) {
        char full_name[256];
        struct op_native_event event;
        snprintf(full_name, sizeof full_name, "%s::%s", pmu.name, name);
        if (!strstr(name, "::") &&
            !op_native_event_find(library, full_name, mask_name, mask, &event))
            codes[count++] =
                (struct op_event_code){event.type, event.config, event.config1, event.config2};
    }
    return count;
}

void op_native_events_list(struct op_native_events *library,
                           void (*visit)(void *context, const struct op_native_event *event),
                           void *context)
{
    for (pfm_pmu_info_t pmu = {0}; next_core_pmu(library, &pmu);)
        for (int index = pmu.first_event; index >= 0; index = library->pfm_get_event_next(index))
            list_event(library, pmu.name, index, visit, context);
}

#else

struct op_native_events *op_native_events_open(void)
{
    return NULL;
}

void op_native_events_close(struct op_native_events *library)
{
    (void)library;
}

int op_native_event_find(struct op_native_events *library, const char *name, const char *mask_name,
                         uint64_t mask, struct op_native_event *event)
{
    (void)library, (void)name, (void)mask_name, (void)mask, (void)event;
    return -ENOENT;
}

size_t op_native_event_codes(struct op_native_events *library, const char *name,
                             const char *mask_name, uint64_t mask, struct op_event_code *codes,
                             size_t limit)
{
    (void)library, (void)name, (void)mask_name, (void)mask, (void)codes, (void)limit;
    return 0;
}

void op_native_events_list(struct op_native_events *library,
                           void (*visit)(void *context, const struct op_native_event *event),
                           void *context)
{
    (void)library, (void)visit, (void)context;
}

#endif
