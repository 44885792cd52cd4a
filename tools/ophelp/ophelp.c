/* Lists the events that can be sampled here. Each one is really opened before it is listed. */
#include <fcntl.h>
#include <strings.h>
#include <unistd.h>

#include "cli/cli.h"
#include "cli/json.h"
#include "libkernel/perf/event_names.h"
#include "libkernel/perf/event_plan.h"
#include "libkernel/perf/native_events.h"

enum {
    NAME_WIDTH = 28
};

struct event {
    const char *kind; /* "software", "hardware" or "native" */
    const char *name, *description;
    const char *const *aliases; /* NULL-ended, or NULL */
};

struct listing {
    const char **wanted; /* parts of names; everything if there is none */
    json_t *json;        /* the array to fill, or NULL to print text */
    char last_kind[64];
    size_t count;
    bool has_pmu;
};

static bool is_wanted(const struct listing *listing, const struct event *event)
{
    for (const char **part = listing->wanted; *part; part++) {
        if (strcasestr(event->name, *part))
            return true;
        for (const char *const *alias = event->aliases; alias && *alias; alias++)
            if (strcasestr(*alias, *part))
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

static void offer(struct listing *listing, const struct event *event,
                  const struct perf_event_attr *attr)
{
    if (!is_wanted(listing, event) || op_event_try(attr))
        return;
    if (listing->json)
        json_array_append_new(listing->json, event_as_json(event));
    else
        print_event(listing, event);
    listing->count++;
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

static void offer_all(struct listing *listing, const struct op_perf_support *support)
{
    size_t count;
    const struct op_generic_event *generic = op_generic_events(&count);
    for (; count--; generic++) {
        bool software = generic->type == PERF_TYPE_SOFTWARE;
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

static void list_events(int root, const char **wanted, bool json)
{
    struct op_perf_support support;
    struct op_error error;
    if (op_perf_support_probe(root, &support, &error))
        op_die("%s", error.text);
    const char *default_event = op_default_event_name();
    struct listing listing = {.wanted = wanted,
                              .json = json ? op_must(json_array()) : NULL,
                              .has_pmu = !strcmp(default_event, "cycles")};
    offer_all(&listing, &support);
    op_perf_support_free(&support);
    if (!listing.count && *wanted)
        op_die("no event that works here matches %s; run ophelp alone for the list", *wanted);
    if (json)
        op_json_print(stdout, json_pack("{s:s, s:b, s:o}", "default", default_event, "pmu",
                                        listing.has_pmu, "events", listing.json));
    else if (!listing.has_pmu && !*wanted)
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
        .arguments = "[FLAG...] [PART_OF_A_NAME...]",
        .summary = "Lists the events that can be sampled on this machine, for --events.",
        .example = "  ophelp\n  ophelp fault\n",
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
