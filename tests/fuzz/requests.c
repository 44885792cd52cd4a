/* What clients send to opserve. Its endpoints answer in this process, from a stored session. */
#include <libgen.h>

#include "libquery/folders.h"
#include "libutil/clock.h"
#include "tests/fuzz/fuzz.h"
#include "tools/opserve/access.h"
#include "tools/opserve/routes.h"

#define NOW (1700000200 * OP_SECOND)
#define TOKEN "0123456789abcdef"

static char *served; /* NULL in the other targets */

/* Every query learns here which folders it reads. */
int __real_op_folders_find(const struct op_spec *spec, struct op_folders *folders,
                           struct op_error *error);
int __wrap_op_folders_find(const struct op_spec *spec, struct op_folders *folders,
                           struct op_error *error);
int __wrap_op_folders_find(const struct op_spec *spec, struct op_folders *folders,
                           struct op_error *error)
{
    REQUIRE(!served || (!op_spec_has(spec, OP_SPEC_ROOT) && !op_spec_has(spec, OP_SPEC_ARCHIVE) &&
                        !op_spec_has(spec, OP_SPEC_IMAGE_PATH)));
    int status = __real_op_folders_find(spec, folders, error);
    for (size_t i = 0; served && i < folders->list.count; i++)
        REQUIRE(fuzz_same_string(folders->list.items[i].session_dir, served));
    return status;
}

static char *find_session(void)
{
    char here[] = __FILE__, *path;
    REQUIRE(asprintf(&path, "%s/../fixtures/sessions/v2", dirname(here)) > 0);
    char *real = realpath(path, NULL);
    REQUIRE(real);
    free(path);
    return real;
}

static int add_parameters(struct request *request, struct op_cursor query)
{
    struct op_error error = {0};
    int status = 0;
    while (op_cursor_left(&query) && !status) {
        struct op_cursor value = fuzz_take_until(&query, "&"), name = fuzz_take_until(&value, "=");
        status = request_add(request, (const char *)name.next, op_cursor_left(&name),
                             name.end == value.end ? NULL : (const char *)value.next,
                             op_cursor_left(&value), &error);
    }
    return fuzz_explained(status, &error);
}

static void answer(const struct route *route, const struct request *request)
{
    FILE *output = fopen("/dev/null", "we");
    REQUIRE(output);
    struct job_result result = {0};
    route_run(route, route->check != NULL, request, output, &result);
    fuzz_explained(result.status, &result.error);
    /* These go into a header, which a line break would end. */
    for (const char *at = result.notices; *at; at++)
        REQUIRE(*at >= ' ');
    fclose(output);
}

/* PATH?PARAMETERS, already decoded; then a line with the Host header, and one with Authorization.
 */
FUZZ_TARGET(requests)
{
    served = served ?: find_session();
    char token[] = TOKEN, own_name[] = "localhost", *names[] = {own_name};
    const struct settings settings = {.session_dirs = {.items = &served, .count = 1},
                                      .host_names = {.items = names, .count = 1},
                                      .token = token};
    struct op_cursor query = fuzz_take_until(&input, "\n");
    char *path = fuzz_string(fuzz_take_until(&query, "?"));
    char *host = fuzz_string(fuzz_take_until(&input, "\n")), *authorization = fuzz_string(input);
    access_knows_host(&settings, host);
    REQUIRE(!access_has_token(&settings, authorization, authorization) ||
            strstr(authorization, TOKEN));

    const struct route *route = route_find(path);
    struct request request = {.settings = &settings, .time = NOW};
    if (route && !add_parameters(&request, query))
        answer(route, &request);
    request_free(&request);
    free(authorization);
    free(host);
    free(path);
}
