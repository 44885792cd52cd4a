#include "tools/opserve/parameters.h"

#include <fnmatch.h>

static void note_warning(void *context, const char *text)
{
    struct op_notices *notices = context;
    for (size_t i = 0; i < notices->lines.count; i++)
        if (strcmp(notices->lines.items[i].text, text) == 0)
            return;
    op_notices_add(notices, "%s", text);
}

static bool is_listed(const char *const *names, const char *name)
{
    while (*names && strcmp(*names, name) != 0)
        names++;
    return *names != NULL;
}

/* A plus in a URL is a blank, so that is how the zone of 2026-03-01T14:30+02:00 arrives. */
static int set_time(struct op_request *query, const struct parameter *parameter,
                    struct op_error *error)
{
    char *text = strdup(parameter->value ?: "");
    if (!text)
        return op_fail_memory(error);
    if (fnmatch("*[0-9]:[0-9]* [0-9][0-9]*", text, 0) == 0)
        *strrchr(text, ' ') = '+';
    int status = op_request_set_parameter(query, parameter->name, text, error);
    free(text);
    return status;
}

/* Whether "/secret/../usr/bin/bash" selects anything would tell whether /secret exists. */
static int check_images(const struct op_spec *spec, struct op_error *error)
{
    static const enum op_spec_key keys[] = {OP_SPEC_IMAGE, OP_SPEC_LIB_IMAGE,
                                            OP_SPEC_IMAGE_EXCLUDE};
    for (size_t k = 0; k < OP_COUNT_OF(keys); k++)
        for (size_t i = 0; i < spec->values[keys[k]].count; i++)
            if (strstr(spec->values[keys[k]].items[i].text, "../"))
                return op_fail(error, -EINVAL,
                               "an image is chosen by its name or its whole path, without '..'");
    return 0;
}

int parameters_parse(struct op_request *query, const struct request *request,
                     const char *const *own, struct reply *reply)
{
    struct op_report *report = &query->report;
    struct op_error *error = &reply->error;
    report->spec.refuses_paths = true;
    report->spec.now = request->time;
    const word_list *dirs = &request->settings->session_dirs;
    int status = 0;
    for (size_t i = 0; i < dirs->count && !status; i++)
        status = op_spec_add(&report->spec, OP_SPEC_SESSION_DIR, dirs->items[i], error);

    const char *words[PARAMETER_LIMIT];
    size_t count = 0;
    for (size_t i = 0; i < request->parameters.count && !status; i++) {
        const struct parameter *parameter = &request->parameters.items[i];
        if (strcmp(parameter->name, "spec") == 0)
            words[count++] = parameter->value ?: "";
        else if (strcmp(parameter->name, "since") == 0 || strcmp(parameter->name, "until") == 0)
            status = set_time(query, parameter, error);
        else if (!is_listed(own, parameter->name))
            status = op_request_set_parameter(query, parameter->name, parameter->value, error);
    }
    if (!status)
        status = op_request_finish(query, words, count, error);
    /* A flush would let requests make work for the recorder, which writes each second anyway. */
    report->query_options.no_flush = true;
    report->query_options.warning = note_warning;
    report->query_options.context = &reply->notices;
    return status ?: check_images(&report->spec, error) ?: check_images(&report->old_spec, error);
}
