#include "tools/opserve/responses.h"

#include <sys/stat.h>

#include "cli/cli.h"
#include "cli/json.h"
#include "libexport/html.h"
#include "libutil/io.h"
#include "tools/opserve/access.h"
#include "tools/opserve/endpoints.h"

/* A report in HTML may be looked at in place. The sandbox keeps it away from the stored token. */
#define REPORT_POLICY                                                                              \
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:; "   \
    "frame-ancestors 'none'; sandbox allow-scripts allow-downloads"
#define DATA_POLICY "default-src 'none'; frame-ancestors 'none'"
#define PAGE_POLICY                                                                                \
    "default-src 'none'; script-src 'nonce-%s'; style-src 'nonce-%s'; connect-src 'self'; "        \
    "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "                 \
    "require-trusted-types-for 'script'"

static const unsigned char sign_in_page[] = {
#include "tools/opserve/sign_in.inc"
};

/* The token goes to the origin's storage, as a cookie would be sent to the host's other ports. */
static const char keep_token[] =
    "{const token = new URLSearchParams(location.search).get('token');"
    "if (token) {localStorage['opserve-token'] = token;"
    "history.replaceState(null, '', location.pathname + location.hash)}}";

/* Takes over `response`, which may be NULL. `name` and `value` are a further header, or NULL. */
static enum MHD_Result queue(struct MHD_Connection *connection, unsigned status,
                             struct MHD_Response *response, const char *type, const char *policy,
                             const char *name, const char *value)
{
    if (!response)
        return MHD_NO;
    const char *const headers[][2] = {
        {MHD_HTTP_HEADER_CONTENT_TYPE, type},
        {"Content-Security-Policy", policy},
        {"X-Content-Type-Options", "nosniff"},
        {"Cross-Origin-Resource-Policy", "same-origin"},
        {"Referrer-Policy", "no-referrer"},
        {MHD_HTTP_HEADER_CACHE_CONTROL, "no-store"},
        {MHD_HTTP_HEADER_WWW_AUTHENTICATE, status == MHD_HTTP_UNAUTHORIZED ? "Bearer" : NULL},
        {MHD_HTTP_HEADER_ALLOW, status == MHD_HTTP_METHOD_NOT_ALLOWED ? "GET, HEAD" : NULL},
        {MHD_HTTP_HEADER_RETRY_AFTER, status == MHD_HTTP_TOO_MANY_REQUESTS ? "5" : NULL},
        {name, value},
    };
    enum MHD_Result result = MHD_YES;
    for (size_t i = 0; i < OP_COUNT_OF(headers) && result == MHD_YES; i++)
        if (headers[i][1] && *headers[i][1])
            result = MHD_add_response_header(response, headers[i][0], headers[i][1]);
    if (result == MHD_YES)
        result = MHD_queue_response(connection, status, response);
    MHD_destroy_response(response);
    return result;
}

/* Frees the buffer. Returns NULL for lack of memory. */
static struct MHD_Response *response_of(struct op_buffer *body)
{
    struct MHD_Response *response =
        body->failed
            ? NULL
            : MHD_create_response_from_buffer(body->size, body->data, MHD_RESPMEM_MUST_COPY);
    op_buffer_free(body);
    return response;
}

enum MHD_Result respond_with_error(struct MHD_Connection *connection, unsigned status,
                                   const char *text, bool for_pprof)
{
    json_t *object = for_pprof ? NULL : json_pack("{so}", "error", op_json_text(text));
    char *json = object ? json_dumps(object, 0) : NULL;
    struct op_buffer body = {0};
    op_buffer_printf(&body, "%s\n", json ?: text);
    enum MHD_Result result =
        queue(connection, status, response_of(&body), json ? JSON_TYPE : TEXT_TYPE, DATA_POLICY,
              "X-Go-Pprof", for_pprof ? "1" : NULL);
    free(json);
    json_decref(object);
    return result;
}

static unsigned status_of(int code)
{
    switch (-code) {
    case EINVAL:
        return MHD_HTTP_BAD_REQUEST;
    case EACCES:
    case EPERM:
        return MHD_HTTP_FORBIDDEN;
    case ENOENT:
    case ENODATA:
        return MHD_HTTP_NOT_FOUND;
    case ESRCH:
        return MHD_HTTP_CONFLICT;
    case EBUSY:
        return MHD_HTTP_TOO_MANY_REQUESTS;
    case ECHILD:
        return MHD_HTTP_INTERNAL_SERVER_ERROR;
    default:
        return MHD_HTTP_UNPROCESSABLE_CONTENT;
    }
}

enum MHD_Result respond_with_job(struct MHD_Connection *connection, struct job *job, bool for_pprof,
                                 uint64_t *size)
{
    const struct job_result *result = &job->result;
    if (result->status)
        return respond_with_error(connection, status_of(result->status), result->error.text,
                                  for_pprof);
    struct stat facts;
    if (fstat(job->output, &facts))
        return MHD_NO;
    *size = (uint64_t)facts.st_size;
    struct MHD_Response *response = MHD_create_response_from_fd64(*size, job->output);
    if (response)
        job->output = -1;
    return queue(connection, MHD_HTTP_OK, response, result->type,
                 strcmp(result->type, HTML_TYPE) == 0 ? REPORT_POLICY : DATA_POLICY,
                 "Opserve-Notices", result->notices);
}

/* Sends one of our own pages, with a fresh nonce in each of its script and style tags. */
static enum MHD_Result respond_with_page(struct MHD_Connection *connection, unsigned status,
                                         const char *page, size_t size, const char *first_script)
{
    char nonce[SECRET_TEXT], policy[sizeof PAGE_POLICY + 2 * sizeof nonce];
    access_make_secret(nonce);
    snprintf(policy, sizeof policy, PAGE_POLICY, nonce, nonce);
    struct op_buffer body = {0};
    const char *end = page + size;
    for (;;) {
        const char *script = memmem(page, (size_t)(end - page), "<script>", strlen("<script>"));
        const char *style = memmem(page, (size_t)(end - page), "<style>", strlen("<style>"));
        const char *tag = script && (!style || script < style) ? script : style;
        if (!tag)
            break;
        op_buffer_put(&body, page, (size_t)(tag - page));
        if (tag == script && first_script) {
            op_buffer_printf(&body, "<script nonce=\"%s\">%s</script>", nonce, first_script);
            first_script = NULL;
        }
        int length = (int)strcspn(tag, ">");
        op_buffer_printf(&body, "%.*s nonce=\"%s\"", length, tag, nonce);
        page = tag + length;
    }
    op_buffer_put(&body, page, (size_t)(end - page));
    return queue(connection, status, response_of(&body), HTML_TYPE, policy, NULL, NULL);
}

enum MHD_Result respond_with_explorer(struct MHD_Connection *connection)
{
    char *page = NULL;
    size_t size;
    FILE *stream = open_memstream(&page, &size);
    if (!stream)
        return MHD_NO;
    bool failed = op_write_explorer(stream) != 0;
    failed |= fclose(stream) != 0;
    enum MHD_Result result =
        failed ? MHD_NO : respond_with_page(connection, MHD_HTTP_OK, page, size, keep_token);
    free(page);
    return result;
}

enum MHD_Result respond_with_sign_in(struct MHD_Connection *connection)
{
    return respond_with_page(connection, MHD_HTTP_UNAUTHORIZED, (const char *)sign_in_page,
                             sizeof sign_in_page, NULL);
}
