#include "libkernel/perf/event_plan.h"

#include <fnmatch.h>
#include <stdio.h>
#include <strings.h>

#include "libkernel/perf/event_names.h"
#include "libkernel/perf/heap_events.h"
#include "libkernel/perf/native_events.h"
#include "libkernel/perf/tracepoints.h"
#include "libutil/clock.h"
#include "libutil/text.h"

#define SHORTEST_TIMER 10000 /* nanoseconds; the kernel silently rounds up to it */
#define ASSUMED_MHZ 2500     /* turns a COUNT of cycles into time if the clock rate is unknown */
/* Each site takes a descriptor on each CPU, so a probe with more is refused. */
#define SITE_LIMIT 4096
/* The period of off-cpu is this many of a clock's, within these bounds unless it is given. */
#define CLOCK_PERIODS_IN_WAIT 10
#define SHORTEST_WAIT_PERIOD (OP_MILLISECOND / 10)
#define LONGEST_WAIT_PERIOD (100 * OP_MILLISECOND)

struct planner {
    int root;
    const struct op_perf_support *support;
    const struct op_sampler_options *options;
    struct op_event_plan *plan;
    struct op_error *error;
    bool left_out_kernel;
    struct op_tracepoints tracepoints; /* listed when they are first needed */
};

/* The event that is being planned: what the user wrote, and its two entries in the plan. */
struct draft {
    struct op_event_spec spec;
    struct op_planned_event *event;
    struct op_sampler_event *shown;
};

static const struct perf_event_attr cycles = {.type = PERF_TYPE_HARDWARE,
                                              .config = PERF_COUNT_HW_CPU_CYCLES};

const char *op_default_event_name(void)
{
    return op_event_interrupts(&cycles) ? "cycles" : "cpu-clock";
}

static void use_generic(struct draft *draft, const char *name)
{
    const struct op_generic_event *generic = op_generic_event_find(name, &draft->shown->name);
    if (generic->type == PERF_TYPE_SOFTWARE)
        draft->shown->name = generic->names[0];
    draft->shown->description = generic->description;
    draft->shown->unit = generic->unit;
    draft->event->attr = (struct perf_event_attr){.type = generic->type, .config = generic->config};
}

static void replace_cycles(struct planner *planner, struct draft *draft)
{
    const char *cause = op_event_try(&cycles) ? "this machine has no usable PMU"
                                              : "this machine's cycle counter never interrupts";
    struct op_event_spec *spec = &draft->spec;
    use_generic(draft, "cpu-clock");
    spec->mask = 0;
    if (!spec->count) {
        op_log(planner->options->notices, "%s, so %s is sampled as cpu-clock", cause, spec->name);
        return;
    }
    uint32_t mhz = op_cpu_mhz(planner->root);
    uint64_t period = OP_MIN(spec->count, UINT64_MAX / 2000) * 1000 / (mhz ? mhz : ASSUMED_MHZ);
    spec->count = OP_MAX(period, 1);
    op_log(planner->options->notices, "%s, so %s is sampled as cpu-clock, every %llu ns", cause,
           spec->name, (unsigned long long)spec->count);
}

static void choose_default(struct planner *planner, struct draft *draft)
{
    use_generic(draft, "cycles");
    if (op_event_interrupts(&cycles))
        return;
    /* Having no PMU is usual and gets no notice, but a counter that never interrupts gets one. */
    if (draft->spec.count || !op_event_try(&cycles)) {
        draft->spec.name = "the default event";
        replace_cycles(planner, draft);
    }
    use_generic(draft, "cpu-clock");
}

static int find_native(struct planner *planner, struct draft *draft)
{
    const struct op_event_spec *spec = &draft->spec;
    struct op_native_events *library = op_native_events_open();
    struct op_native_event native;
    int status =
        library ? op_native_event_find(library, spec->name, spec->mask_name, spec->mask, &native)
                : -ENOENT;
    if (!status) {
        draft->shown->description = op_intern_string(&planner->plan->strings, native.description);
        draft->event->attr = (struct perf_event_attr){.type = native.type,
                                                      .config = native.config,
                                                      .config1 = native.config1,
                                                      .config2 = native.config2};
        if (planner->support->core_pmus.count > 1)
            draft->event->code_count =
                op_native_event_codes(library, spec->name, spec->mask_name, spec->mask,
                                      draft->event->codes, OP_CORE_KIND_LIMIT);
    }
    op_native_events_close(library);
    return status;
}

static void use_raw(struct planner *planner, struct draft *draft, uint64_t config)
{
    const struct op_core_pmus *pmus = &planner->support->core_pmus;
    struct op_planned_event *event = draft->event;
    event->attr = (struct perf_event_attr){.type = PERF_TYPE_RAW, .config = config};
    if (pmus->count <= 1)
        return;
    event->code_count = OP_MIN(pmus->count, OP_CORE_KIND_LIMIT);
    for (size_t i = 0; i < event->code_count; i++)
        event->codes[i] = (struct op_event_code){.type = pmus->items[i].type, .config = config};
    op_log(planner->options->notices,
           "%s is sampled on every kind of core, though its number may mean another event on each",
           draft->spec.name);
}

static int fail_unknown(struct planner *planner, const char *name)
{
    /* Only names that are written like MEM_LOAD_RETIRED.L1_MISS could come from a PMU. */
    const char *known =
        !strpbrk(name, "abcdefghijklmnopqrstuvwxyz") && strchr(name, '_') && op_event_try(&cycles)
            ? ", which has no PMU for a CPU's own events"
            : "";
    if (planner->tracepoints.tracefs < 0) /* the subsystem may be all that is missing */
        op_tracepoints_open(planner->root, &planner->tracepoints, NULL);
    struct op_buffer nearest = {0};
    op_suggest_events(name, &planner->tracepoints, &nearest);
    int status = op_fail(planner->error, -ENOENT,
                         "unknown event %s; %s%s%sophelp lists the events of this machine%s", name,
                         nearest.size ? "nearest: " : "", op_buffer_text(&nearest),
                         nearest.size ? "; " : "", known);
    op_buffer_free(&nearest);
    return status;
}

static int choose_native(struct planner *planner, struct draft *draft)
{
    const struct op_event_spec *spec = &draft->spec;
    uint64_t raw = op_raw_event_config(spec->code, spec->mask);
    *draft->shown = (struct op_sampler_event){
        .name = spec->name, .description = "A raw hardware event", .unit = "events"};
    bool is_raw =
        spec->name[0] == 'r' && op_parse_hex(spec->name + 1, strlen(spec->name + 1), &raw);
    int status = is_raw ? 0 : find_native(planner, draft);
    bool has_pmu = !op_event_try(&cycles);
    if (is_raw || (status && spec->has_code && has_pmu)) {
        use_raw(planner, draft, raw);
        return 0;
    }
    if (status == -EINVAL && has_pmu)
        return op_fail(planner->error, status,
                       "event %s has a wrong or missing unit mask; \"ophelp %s\" lists its masks",
                       spec->name, spec->name);
    return status ? fail_unknown(planner, spec->name) : 0;
}

static int check_hardware(struct planner *planner, const struct draft *draft)
{
    int status = op_event_try(&draft->event->attr);
    if (!status)
        return 0;
    if (op_event_try(&cycles))
        return op_fail(planner->error, status,
                       "event %s needs a PMU, which this machine does not offer; use cpu-clock, or "
                       "another that ophelp lists",
                       draft->spec.name);
    return op_fail(planner->error, status,
                   "this CPU cannot sample event %s: %m; ophelp lists those that it can",
                   draft->spec.name);
}

static int choose_counter(struct planner *planner, struct draft *draft)
{
    const struct op_event_spec *spec = &draft->spec;
    if (!strcasecmp(spec->name, "default")) {
        choose_default(planner, draft);
        return 0;
    }
    const char *spelling;
    const struct op_generic_event *generic = op_generic_event_find(spec->name, &spelling);
    if (!generic) {
        int status = choose_native(planner, draft);
        return status ? status : check_hardware(planner, draft);
    }

    use_generic(draft, spec->name);
    bool masked = spec->mask || spec->mask_name;
    if (generic->type == PERF_TYPE_SOFTWARE)
        return masked ? op_fail(planner->error, -EINVAL, "event %s has no unit mask: give 0",
                                spec->name)
                      : 0;
    if (op_event_measures_time(&draft->event->attr) && !op_event_interrupts(&cycles)) {
        replace_cycles(planner, draft);
        return 0;
    }
    /* OProfile's masks for these two only repeat what the generic events are. */
    if (generic->config == PERF_COUNT_HW_CACHE_MISSES && spec->mask == 0x41)
        masked = false;
    if (generic->config == PERF_COUNT_HW_CACHE_REFERENCES && spec->mask == 0x4f)
        masked = false;
    int status = check_hardware(planner, draft);
    if (status || !masked)
        return status;
    status = choose_native(planner, draft);
    return status ? status : check_hardware(planner, draft);
}

static bool is_uprobe(const struct op_event_spec *spec)
{
    return spec->probe || spec->function;
}

static void count_hits(struct draft *draft, const char *description)
{
    *draft->shown = (struct op_sampler_event){
        .name = draft->spec.name, .description = description, .unit = "hits", .counts_hits = true};
    draft->event->counts_hits = true;
    draft->spec.count = OP_MAX(draft->spec.count, 1);
}

static int find_sites(struct planner *planner, const struct op_event_spec *spec,
                      const struct op_uprobe_site **sites, size_t *count)
{
    const struct op_sampler_options *options = planner->options;
    void *context = options->find_probe_context;
    if (spec->probe ? !options->find_probe : !options->find_function)
        return op_fail(planner->error, -ENOTSUP, "event %s: this command takes no probes",
                       spec->name);
    if (spec->probe)
        return options->find_probe(context, spec->probe, sites, count, planner->error);
    const char *start = spec->name + strlen(OP_UPROBE_PREFIX);
    const char *file =
        op_intern_bytes(&planner->plan->strings, start, (size_t)(spec->function - 1 - start));
    return file
               ? options->find_function(context, file, spec->function, sites, count, planner->error)
               : op_fail_memory(planner->error);
}

static int choose_probe(struct planner *planner, struct draft *draft)
{
    const char *name = draft->spec.name;
    const struct op_uprobe_site *sites;
    size_t count;
    int status = find_sites(planner, &draft->spec, &sites, &count);
    if (status)
        return status;
    if (!count || count > SITE_LIMIT)
        return op_fail(planner->error, -EINVAL, "event %s has %zu sites, and must have 1 to %d; %s",
                       name, count, SITE_LIMIT,
                       draft->spec.probe ? "see \"opprobe list\"" : "use a narrower pattern");

    struct op_planned_event *event = draft->event;
    if (!(event->sites = calloc(count, sizeof *event->sites)))
        return op_fail_memory(planner->error);
    for (; event->site_count < count; event->site_count++) {
        struct op_uprobe_site *site = &event->sites[event->site_count];
        *site = sites[event->site_count];
        status = op_uprobe_check_site(planner->support, site, name, planner->error);
        if (status)
            return status;
        char *path = realpath(site->path, NULL); /* a CPU may come online after a chdir */
        site->path = op_intern_string(&planner->plan->strings, path ? path : site->path);
        free(path);
        if (!site->path)
            return op_fail_memory(planner->error);
    }
    event->attr = (struct perf_event_attr){.type = (uint32_t)planner->support->uprobe_type};
    if (draft->spec.function) {
        count_hits(draft, "Calls of a function");
        return 0;
    }
    *draft->shown = (struct op_sampler_event){
        .name = name, .description = "Hits of a static probe", .unit = "events", .is_probe = true};
    draft->spec.count = 1;
    return 0;
}

static int choose_tracepoint(struct planner *planner, struct draft *draft)
{
    const struct op_event_spec *spec = &draft->spec;
    struct op_planned_event *event = draft->event;
    uint64_t id;
    int status = op_tracepoint_id(&planner->tracepoints, spec->name, &id, planner->error);
    if (status)
        return status;
    event->attr = (struct perf_event_attr){.type = PERF_TYPE_TRACEPOINT, .config = id};
    event->traits = op_tracepoint_traits(spec->name);
    if (event->traits & OP_TRACEPOINT_COUNTS_TIME && spec->count > 1)
        return op_fail(planner->error, -EINVAL,
                       "event %s would count nanoseconds and not hits: give it no COUNT",
                       spec->name);
    if (event->traits & OP_TRACEPOINT_IN_USER_CODE && !spec->user)
        return op_fail(planner->error, -EINVAL,
                       "event %s is sampled in user code: do not limit it to the kernel",
                       spec->name);
    count_hits(draft, op_tracepoint_description(spec->name));
    return 0;
}

static void set_rate(struct planner *planner, struct draft *draft)
{
    struct perf_event_attr *attr = &draft->event->attr;
    struct op_sampler_event *shown = draft->shown;
    uint64_t limit = planner->support->max_rate, period = draft->spec.count;
    uint64_t frequency =
        planner->options->frequency ? planner->options->frequency : OP_DEFAULT_FREQUENCY;
    bool clock = op_event_is_timer(attr);
    if (clock)
        limit = OP_MIN(limit, OP_SECOND / SHORTEST_TIMER);
    if (period ? clock && period < OP_SECOND / limit : frequency > limit) {
        op_log(planner->options->notices,
               "%s is sampled at %llu Hz, the most that the kernel allows "
               "(kernel.perf_event_max_sample_rate)",
               shown->name, (unsigned long long)limit);
        frequency = limit;
        period = 0;
    }
    shown->frequency = period ? 0 : frequency;
    /* With a known period a sample need not carry one. */
    shown->period = !period && clock ? OP_SECOND / frequency : period;
    attr->freq = !shown->period;
    attr->sample_period = shown->period ? shown->period : frequency;
    if (attr->freq && attr->type == PERF_TYPE_SOFTWARE)
        op_log(planner->options->notices,
               "%s has no COUNT, so the kernel guesses its period, and a burst can make shares and "
               "totals far too large; to avoid that, give a COUNT, as in --events %s:100",
               shown->name, shown->name);
}

/* The kernel passes on every sample that it is given, and `frequency` turns time into a count. */
static int set_wait_rate(struct planner *planner, struct draft *draft)
{
    uint64_t period = draft->spec.count;
    uint64_t frequency = planner->options->frequency ?: OP_DEFAULT_FREQUENCY;
    if (period && (period < SHORTEST_WAIT_PERIOD || period > 10 * LONGEST_WAIT_PERIOD))
        return op_fail(planner->error, -EINVAL,
                       "the COUNT of off-cpu is in nanoseconds: give 100000 to 1000000000");
    for (size_t i = 0; i < planner->plan->count; i++)
        if (planner->plan->events[i].wait_period && period)
            return op_fail(planner->error, -EINVAL,
                           "off-cpu is listed twice, or beside wall, of which it is a part; for a "
                           "COUNT write cpu-clock,off-cpu:COUNT");
    draft->spec.user = true; /* every wait is in the kernel, so ":k" leaves nothing out */
    draft->event->attr.exclude_user = draft->event->attr.exclude_hv = 0;
    if (draft->spec.clock_period)
        frequency = OP_MAX(OP_SECOND / draft->spec.clock_period, 1);
    frequency = OP_MIN(frequency, OP_SECOND / SHORTEST_TIMER);
    draft->shown->frequency = frequency;
    draft->event->attr.sample_period = 1;
    draft->event->wait_period =
        period ?: OP_MIN(CLOCK_PERIODS_IN_WAIT * OP_SECOND / frequency, LONGEST_WAIT_PERIOD);
    return 0;
}

static int set_modes(struct planner *planner, struct draft *draft)
{
    struct op_event_spec *spec = &draft->spec;
    struct perf_event_attr *attr = &draft->event->attr;
    bool is_user_only = is_uprobe(spec) || draft->event->traits & OP_TRACEPOINT_IN_USER_CODE;
    bool is_kernel_only = op_event_is_kernel_only(attr) || (spec->is_tracepoint && !is_user_only);
    if (is_kernel_only && !spec->kernel)
        return op_fail(planner->error, -EINVAL,
                       "event %s happens only in the kernel: do not limit it to user code",
                       spec->name);
    if (spec->kernel && !is_uprobe(spec) && !planner->support->may_sample_kernel) {
        if (!spec->user || is_kernel_only)
            return op_fail(planner->error, -EACCES,
                           "event %s samples the kernel, which kernel.perf_event_paranoid=%lld "
                           "forbids: run as root, or set it to 1",
                           spec->name, (long long)planner->support->paranoid);
        spec->kernel = false;
        planner->left_out_kernel |= !is_user_only;
    }
    attr->exclude_user = !spec->user;
    attr->exclude_kernel = !spec->kernel;
    attr->exclude_hv = !spec->kernel || !spec->user;
    return 0;
}

static bool has_name(const struct op_event_plan *plan, const char *name)
{
    for (size_t i = 0; i < plan->count; i++)
        if (!strcmp(plan->shown[i].name, name))
            return true;
    return false;
}

/* Reports tell events apart by name, so a second use of one is named for how it differs. */
static void name_uniquely(const struct op_event_plan *plan, const struct draft *draft,
                          struct op_buffer *name)
{
    const struct op_event_spec *spec = &draft->spec;
    op_buffer_printf(name, "%s", draft->shown->name);
    if (spec->mask_name && draft->event->attr.type != PERF_TYPE_SOFTWARE)
        op_buffer_printf(name, ".%s", spec->mask_name);
    if (has_name(plan, op_buffer_text(name)) && spec->mask)
        op_buffer_printf(name, ".0x%llx", (unsigned long long)spec->mask);
    if (has_name(plan, op_buffer_text(name)) && spec->user != spec->kernel)
        op_buffer_printf(name, ":%c", spec->user ? 'u' : 'k');
    while (!name->failed && has_name(plan, op_buffer_text(name)))
        op_buffer_printf(name, ":%llu", (unsigned long long)draft->event->attr.sample_period);
}

static bool is_repeat(const struct op_event_plan *plan, const struct draft *draft)
{
    if (is_uprobe(&draft->spec))
        return has_name(plan, draft->spec.name);
    const struct perf_event_attr *a = &draft->event->attr;
    for (size_t i = 0; i < plan->count; i++) {
        const struct perf_event_attr *b = &plan->events[i].attr;
        if (a->type == b->type && a->config == b->config && a->config1 == b->config1 &&
            a->config2 == b->config2 && a->freq == b->freq &&
            a->sample_period == b->sample_period && a->exclude_user == b->exclude_user &&
            a->exclude_kernel == b->exclude_kernel)
            return true;
    }
    return false;
}

bool op_planned_event_fit(const struct op_planned_event *event,
                          const struct op_perf_support *support, uint32_t cpu,
                          struct perf_event_attr *attr)
{
    for (const struct op_event_code *code = event->codes; code < event->codes + event->code_count;
         code++) {
        attr->type = code->type;
        attr->config = code->config;
        attr->config1 = code->config1;
        attr->config2 = code->config2;
        if (op_perf_support_fit_event(support, cpu, attr))
            return true;
    }
    return !event->code_count && op_perf_support_fit_event(support, cpu, attr);
}

/* Says so, now and in the description that reports show, if some kind of core lacks the event. */
static void describe_missing_cpus(struct planner *planner, const struct draft *draft,
                                  struct op_buffer *description)
{
    const struct op_core_pmus *pmus = &planner->support->core_pmus;
    size_t all = 0, covered = 0;
    for (const struct op_core_pmu *pmu = pmus->items;
         pmus->count > 1 && pmu < pmus->items + pmus->count; pmu++) {
        struct perf_event_attr attr = draft->event->attr;
        all += pmu->cpus.count;
        if (pmu->cpus.count &&
            op_planned_event_fit(draft->event, planner->support, pmu->cpus.items[0], &attr))
            covered += pmu->cpus.count;
    }
    if (covered == all)
        return;
    op_buffer_printf(description, ", on only %zu of %zu CPUs", covered, all);
    op_log(
        planner->options->notices,
        "%s is sampled on only %zu of %zu CPUs, because the other kind of core does not have it; "
        "keep the program on those with taskset, or use a generic event",
        draft->shown->name, covered, all);
}

static int keep(struct planner *planner, struct draft *draft)
{
    struct op_event_plan *plan = planner->plan;
    struct op_sampler_event *shown = draft->shown;
    if (is_repeat(plan, draft)) {
        op_log(planner->options->notices, "%s is listed twice, and sampled once", shown->name);
        free(draft->event->sites);
        *draft->event = (struct op_planned_event){0};
        return 0;
    }
    struct op_buffer text = {0};
    name_uniquely(plan, draft, &text);
    shown->name = op_intern_string(&plan->strings, op_buffer_text(&text));
    bool failed = text.failed || !shown->name || !shown->description;
    op_buffer_clear(&text);
    if (!failed)
        op_buffer_printf(&text, "%s%s", shown->description,
                         !draft->spec.kernel ? ", in user code"
                         : !draft->spec.user ? ", in the kernel"
                                             : "");
    describe_missing_cpus(planner, draft, &text);
    shown->description = op_intern_string(&plan->strings, op_buffer_text(&text));
    failed = failed || text.failed || !shown->description;
    op_buffer_free(&text);
    shown->unit_mask = draft->spec.mask;
    plan->count++;
    return failed ? op_fail_memory(planner->error) : 0;
}

/* Adds both of the heap's events, unless the plan has them. */
static int plan_heap(const struct op_event_spec *spec, struct op_event_plan *plan,
                     struct op_error *error)
{
    static const struct {
        struct op_sampler_event shown;
        uint64_t byte;
    } events[] = {
        {{"alloc", "Bytes that were allocated", "bytes", .is_probe = true}, OP_HEAP_ALLOCATED_BYTE},
        {{"heap", "Bytes that were allocated and not freed", "bytes", .is_probe = true},
         OP_HEAP_FREED_BYTE}};
#ifndef __x86_64__
    return op_fail(error, -ENOTSUP, "event %s works only on x86-64", spec->name);
#endif
    if (spec->count || spec->mask || spec->mask_name || !spec->user)
        return op_fail(error, -EINVAL,
                       "event %s chooses its own rate, and has no settings: write just heap",
                       spec->name);
    for (size_t i = 0; i < plan->count; i++)
        if (op_event_watches_heap(&plan->events[i].attr))
            return 0;
    if (plan->count + OP_COUNT_OF(events) > OP_EVENT_LIMIT)
        return op_fail(error, -E2BIG, "there are more than %d events, as heap counts twice",
                       OP_EVENT_LIMIT);
    for (size_t i = 0; i < OP_COUNT_OF(events); i++) {
        plan->events[plan->count] =
            (struct op_planned_event){.attr = op_heap_watchpoint(events[i].byte)};
        plan->shown[plan->count++] = events[i].shown;
    }
    return 0;
}

static int plan_event(struct planner *planner, const struct op_event_spec *spec)
{
    struct op_event_plan *plan = planner->plan;
    if (!strcasecmp(spec->name, "heap") || !strcasecmp(spec->name, "alloc"))
        return plan_heap(spec, plan, planner->error);
    if (plan->count == OP_EVENT_LIMIT)
        return op_fail(planner->error, -E2BIG, "too many events: give at most %d", OP_EVENT_LIMIT);
    struct draft draft = {*spec, &plan->events[plan->count], &plan->shown[plan->count]};
    int status = is_uprobe(spec)       ? choose_probe(planner, &draft)
                 : spec->is_tracepoint ? choose_tracepoint(planner, &draft)
                                       : choose_counter(planner, &draft);
    if (!status)
        status = set_modes(planner, &draft);
    if (status)
        return status;
    if (!op_event_is_wait(&draft.event->attr))
        set_rate(planner, &draft);
    else if ((status = set_wait_rate(planner, &draft)))
        return status;
    return keep(planner, &draft);
}

/* Each tracepoint that a pattern matches becomes an event of its own. */
static int plan_tracepoints(struct planner *planner, const struct op_event_spec *pattern)
{
    const struct op_tracepoints *known = &planner->tracepoints;
    struct op_error cause;
    int status =
        known->tracefs >= 0 ? 0 : op_tracepoints_open(planner->root, &planner->tracepoints, &cause);
    if (status)
        return op_fail(planner->error, status, "event %s: %s", pattern->name, cause.text);
    size_t matches = 0;
    for (size_t i = 0; i < known->names.count; i++)
        matches += !fnmatch(pattern->name, known->names.items[i], FNM_CASEFOLD);
    if (!matches)
        return fail_unknown(planner, pattern->name);
    if (matches > OP_EVENT_LIMIT)
        return op_fail(planner->error, -E2BIG,
                       "%s matches %zu tracepoints, and at most %d events can be sampled: %s",
                       pattern->name, matches, OP_EVENT_LIMIT,
                       strncasecmp(pattern->name, "syscalls:", strlen("syscalls:"))
                           ? "use a narrower pattern"
                           : "raw_syscalls:sys_enter is one event for all system calls");
    for (size_t i = 0; !status && i < known->names.count; i++) {
        struct op_event_spec spec = *pattern;
        spec.name = known->names.items[i];
        if (!fnmatch(pattern->name, spec.name, FNM_CASEFOLD))
            status = plan_event(planner, &spec);
    }
    return status;
}

int op_event_plan_make(int root, const struct op_perf_support *support,
                       const struct op_sampler_options *options, struct op_event_plan *plan,
                       struct op_error *error)
{
    struct planner planner = {root, support, options, plan, error, false, {.tracefs = -1}};
    struct op_event_list list;
    int status = op_event_list_parse(options->events, &list, error);
    for (size_t i = 0; !status && i < list.count; i++)
        status =
            (list.items[i].is_tracepoint ? plan_tracepoints : plan_event)(&planner, &list.items[i]);
    op_tracepoints_free(&planner.tracepoints);
    op_event_list_free(&list);
    /* Without this right a whole system or cgroup is refused later, with a message of its own. */
    if (!status && planner.left_out_kernel && options->pid_count)
        op_log(options->notices, "sampling user code only; for the kernel too, run as root or set "
                                 "kernel.perf_event_paranoid to 1");
    return status;
}

void op_event_plan_free(struct op_event_plan *plan)
{
    for (size_t i = 0; i < OP_COUNT_OF(plan->events); i++)
        free(plan->events[i].sites);
    op_intern_free(&plan->strings);
    memset(plan, 0, sizeof *plan);
}
