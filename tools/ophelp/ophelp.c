/* Lists the events that can be sampled here. Each counter is really opened before it is listed. */
#include <fcntl.h>
#include <fnmatch.h>
#include <strings.h>
#include <unistd.h>

#include "cli/cli.h"
#include "cli/json.h"
#include "daemon/feeds/function_probes.h"
#include "libkernel/perf/event_names.h"
#include "libkernel/perf/event_plan.h"
#include "libkernel/perf/heap_events.h"
#include "libkernel/perf/native_events.h"
#include "libutil/sort.h"
#include "libutil/text.h"

enum {
    NAME_WIDTH = 28
};

struct event {
    const char *kind; /* "software", "hardware", "native", "tracepoint" or "function" */
    const char *name, *description;
    const char *const *aliases; /* NULL-ended, or NULL */
};

struct listing {
    const char **wanted; /* parts of names; everything if there is none */
    json_t *json;        /* the array to fill, or NULL to print text */
    char last_kind[64];
    size_t count;
    bool has_pmu;
    struct op_tracepoints tracepoints;
    struct op_error tracepoint_problem; /* empty if all of them can be sampled */
};

static bool holds(const char *name, const char *part)
{
    return strcasestr(name, part) || !fnmatch(part, name, FNM_CASEFOLD);
}

static bool is_wanted(const struct listing *listing, const struct event *event)
{
    for (const char **part = listing->wanted; *part; part++) {
        if (holds(event->name, *part) || !strcasecmp(event->kind, *part))
            return true;
        for (const char *const *alias = event->aliases; alias && *alias; alias++)
            if (holds(*alias, *part))
                return true;
    }
    return !*listing->wanted;
}

static void print_event(struct listing *listing, const struct event *event)
{
    if (strcmp(event->kind, listing->last_kind) != 0) {
        printf("%s%s events:\n", listing->count ? "\n" : "", event->kind);
        snprintf(listing->last_kind, sizeof listing->last_kind, "%s", event->kind);
    }
    printf("  %-*s %s", NAME_WIDTH, event->name, event->description);
    for (const char *const *alias = event->aliases; alias && *alias; alias++)
        printf("%s%s%s", alias == event->aliases ? " (also " : ", ", *alias, alias[1] ? "" : ")");
    putchar('\n');
}

static json_t *event_as_json(const struct event *event)
{
    json_t *aliases = op_must(json_array());
    for (const char *const *alias = event->aliases; alias && *alias; alias++)
        json_array_append_new(aliases, op_json_text(*alias));
    return op_must(json_pack("{s:o, s:o, s:o, s:o}", "name", op_json_text(event->name), "kind",
                             op_json_text(event->kind), "description",
                             op_json_text(event->description), "aliases", aliases));
}

static void show(struct listing *listing, const struct event *event)
{
    if (listing->json)
        json_array_append_new(listing->json, event_as_json(event));
    else
        print_event(listing, event);
    listing->count++;
}

static void offer(struct listing *listing, const struct event *event,
                  const struct perf_event_attr *attr)
{
    if (is_wanted(listing, event) && !op_event_try(attr))
        show(listing, event);
}

static void offer_native(void *context, const struct op_native_event *native)
{
    char name[512];
    snprintf(name, sizeof name, "%s::%s%s%s", native->pmu, native->name, native->mask ? "." : "",
             native->mask ? native->mask : "");
    struct event event = {"native", name,
                          native->mask ? native->mask_description : native->description, NULL};
    offer(context, &event,
          &(struct perf_event_attr){.type = native->type,
                                    .config = native->config,
                                    .config1 = native->config1,
                                    .config2 = native->config2});
}

static void offer_heap(struct listing *listing)
{
    struct perf_event_attr attr = op_heap_watchpoint(OP_HEAP_ALLOCATED_BYTE);
    offer(listing,
          &(struct event){"software", "heap",
                          "Allocations and frees in programs that have libopheap.so preloaded",
                          (const char *const[]){"alloc", NULL}},
          &attr);
}

static void offer_counters(struct listing *listing, const struct op_perf_support *support)
{
    size_t count;
    const struct op_generic_event *generic = op_generic_events(&count);
    for (bool has_offered_heap = false; count--; generic++) {
        bool software = generic->type == PERF_TYPE_SOFTWARE;
        if (!software && !has_offered_heap) /* It ends the list of software events. */
            offer_heap(listing);
        has_offered_heap = !software;
        struct perf_event_attr attr = {.type = generic->type, .config = generic->config};
        struct event event = {software ? "software" : "hardware", generic->names[0],
                              generic->description, generic->names + 1};
        if (software ? support->may_sample_kernel || !op_event_is_kernel_only(&attr)
                     : listing->has_pmu)
            offer(listing, &event, &attr);
    }
    struct op_native_events *library = listing->has_pmu ? op_native_events_open() : NULL;
    if (library)
        op_native_events_list(library, offer_native, listing);
    else if (listing->has_pmu)
        op_notice("this CPU's own event names need libpfm4, which is not available");
    op_native_events_close(library);
}

/* Thousands of tracepoints would push the other events off a screen. */
static void show_subsystems(struct listing *listing)
{
    const char *const *names = listing->tracepoints.names.items;
    for (size_t first = 0, end = 0; first < listing->tracepoints.names.count; first = end) {
        int length = (int)strcspn(names[first], ":") + 1;
        while (end < listing->tracepoints.names.count &&
               !strncmp(names[first], names[end], (size_t)length))
            end++;
        char pattern[128], description[192];
        snprintf(pattern, sizeof pattern, "%.*s*", length, names[first]);
        snprintf(description, sizeof description, "%zu, which \"ophelp %.*s\" lists", end - first,
                 length, names[first]);
        show(listing, &(struct event){"tracepoint", pattern, description, NULL});
    }
}

/* They are not opened, because closing each one waits for a grace period of the kernel. */
static void offer_tracepoints(struct listing *listing, int root,
                              const struct op_perf_support *support)
{
    if (op_tracepoints_open(root, &listing->tracepoints, &listing->tracepoint_problem))
        return;
    if (!support->may_sample_kernel) {
        op_error_format(&listing->tracepoint_problem, -EACCES,
                        "tracepoints other than syscalls:* need root, or "
                        "kernel.perf_event_paranoid=1");
    } else if (!*listing->wanted && !listing->json && isatty(STDOUT_FILENO)) {
        show_subsystems(listing);
        return;
    }
    for (size_t i = 0; i < listing->tracepoints.names.count; i++) {
        const char *name = listing->tracepoints.names.items[i];
        struct event event = {"tracepoint", name, op_tracepoint_description(name), NULL};
        if (is_wanted(listing, &event) &&
            (support->may_sample_kernel || op_tracepoint_traits(name) & OP_TRACEPOINT_IN_USER_CODE))
            show(listing, &event);
    }
}

struct function_search {
    const char *file, *part;
    struct op_intern names;
};

static int collect_function(void *context, const struct op_probed_function *function)
{
    struct function_search *search = context;
    if (function->is_indirect || !holds(function->name, search->part))
        return 0;
    struct op_buffer name = {0};
    op_buffer_printf(&name, OP_UPROBE_PREFIX "%s:", search->file);
    op_text_printable(&name, function->name, strlen(function->name));
    bool is_kept = !name.failed && op_intern_string(&search->names, op_buffer_text(&name));
    op_buffer_free(&name);
    return is_kept ? 0 : -ENOMEM;
}

static bool names_functions(const char *word)
{
    return !strncasecmp(word, OP_UPROBE_PREFIX, strlen(OP_UPROBE_PREFIX));
}

/* `word` is uprobe:FILE[:PART_OF_A_NAME]. */
static void offer_functions(struct listing *listing, const char *word)
{
    char *part = op_must(strdup(word + strlen(OP_UPROBE_PREFIX))), *name = strsep(&part, ":");
    if (!*name)
        op_die("name the program or library whose functions to list, as in uprobe:libc");
    struct function_search search = {.file = name, .part = part ? part : ""};
    struct op_probed_file file;
    struct op_error error;
    if (op_probed_file_open(name, &file, &error))
        op_die("%s", error.text);
    if (op_probed_file_list(&file, collect_function, &search))
        op_die("out of memory");
    op_sort_texts((const char **)search.names.copies.items, search.names.copies.count);
    for (size_t i = 0; i < search.names.copies.count; i++)
        show(listing, &(struct event){"function", search.names.copies.items[i],
                                      "Calls of a function", NULL});
    op_intern_free(&search.names);
    op_probed_file_close(&file);
    free(name);
}

static void fail_unmatched(const struct listing *listing, const char *word)
{
    const char *problem = listing->tracepoint_problem.text;
    if (names_functions(word))
        op_die("no function matches %s; a stripped file shows only those that it exports", word);
    struct op_buffer nearest = {0};
    op_suggest_events(word, &listing->tracepoints, &nearest);
    if (*problem)
        op_die("no event that works here matches %s; %s", word, problem);
    op_die("no event that works here matches %s; %s%s", word,
           nearest.size ? "nearest: " : "run ophelp alone for the list", op_buffer_text(&nearest));
}

/* Has the events that follow go into a new array of `document`, unless that is NULL. */
static void begin_array(struct listing *listing, json_t *document, const char *key)
{
    if (document)
        json_object_set_new(document, key, listing->json = op_must(json_array()));
}

static void list_events(int root, const char **wanted, bool json)
{
    struct op_perf_support support;
    struct op_error error;
    if (op_perf_support_probe(root, &support, &error))
        op_die("%s", error.text);
    const char *default_event = op_default_event_name();
    struct listing listing = {.wanted = wanted, .has_pmu = !strcmp(default_event, "cycles")};
    json_t *document =
        json ? op_must(json_pack("{s:s, s:b}", "default", default_event, "pmu", listing.has_pmu))
             : NULL;
    begin_array(&listing, document, "events");
    offer_counters(&listing, &support);
    begin_array(&listing, document, "tracepoints");
    offer_tracepoints(&listing, root, &support);
    begin_array(&listing, document, "functions");
    for (const char **word = wanted; *word; word++)
        if (names_functions(*word))
            offer_functions(&listing, *word);
    op_perf_support_free(&support);
    if (!listing.count && *wanted)
        fail_unmatched(&listing, *wanted);
    op_tracepoints_free(&listing.tracepoints);

    if (json)
        op_json_print(stdout, document);
    if (json || *wanted)
        return;
    if (*listing.tracepoint_problem.text)
        op_notice("%s", listing.tracepoint_problem.text);
    if (!listing.has_pmu)
        op_notice("this machine has no usable PMU, so no hardware events; cycles is sampled as "
                  "cpu-clock");
}

static bool is_json(const char *format)
{
    if (strcasecmp(format, "json") != 0 && strcasecmp(format, "text") != 0)
        op_die("unknown format %s: use text or json", format);
    return !strcasecmp(format, "json");
}

int main(int argc, const char **argv)
{
    static const struct poptOption options[] = {
        {"get-default-event", 'd', POPT_ARG_NONE, NULL, 'd',
         "print the event that is sampled when none is given", NULL},
        {"get-cpu-type", 'r', POPT_ARG_NONE, NULL, 'r', "print the CPU's model", NULL},
        {"format", 0, POPT_ARG_STRING, NULL, 'f', "the list's format: text or json", "FORMAT"},
        POPT_TABLEEND,
    };
    struct op_cli cli = {
        .arguments = "[FLAG...] [PART_OF_A_NAME...] [uprobe:FILE[:PART]...]",
        .summary = "Lists the events that can be sampled on this machine, for --events.",
        .example = "  ophelp\n  ophelp fault\n  ophelp block:\n  ophelp uprobe:libc:alloc\n",
        .options = options,
    };
    int question = 0;
    bool json = false;
    char *value;
    op_cli_start(&cli, argc, argv);
    for (int flag; (flag = op_cli_next(&cli, &value)); free(value)) {
        if (flag == 'f')
            json = is_json(value);
        else
            question = flag;
    }
    size_t count;
    const char **words = op_cli_words(&cli, &count);
    if (question && (json || count))
        op_die("-%c prints one line of text: give it alone", question);
    int root = open("/", O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (root < 0)
        op_die("cannot open /: %m");

    if (question == 'd') {
        puts(op_default_event_name());
    } else if (question == 'r') {
        char model[256];
        op_cpu_model(root, model, sizeof model);
        puts(model);
    } else {
        list_events(root, words, json);
    }
    close(root);
    op_cli_end(&cli);
    op_output_close(stdout);
    return 0;
}
