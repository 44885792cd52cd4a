/*
 * libmicrohttpd runs inside our own poll loop. A connection is suspended while its job waits or
 * runs, and then the library does not watch it, so the loop does, to learn that a client has left.
 *
 * No limit here refuses a newcomer because of those who dawdle: when connections or the memory of
 * unsent answers run out, the client that has been idle or reading for longest is dropped.
 */
#include "tools/opserve/server.h"

#include <poll.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "cli/cli.h"
#include "libutil/clock.h"
#include "libutil/io.h"
#include "tools/opserve/access.h"
#include "tools/opserve/responses.h"
#include "tools/opserve/routes.h"

#define IDLE_TIME (15 * OP_SECOND)     /* to send a whole request */
#define SENDING_TIME (300 * OP_SECOND) /* to read a whole answer */
#define UNSENT_BYTES (UINT64_C(512) << 20)

enum {
    CLIENT_LIMIT = 400,  /* more than the jobs that may wait and run */
    CLOSING_LIMIT = 100, /* further clients, which have been dropped but are not yet gone */
    HEAD_BYTES = 64 << 10,
    TICK_MILLISECONDS = 50,
};

enum client_state {
    IDLE,     /* it has not sent the head of a request */
    ADMITTED, /* it has the token, and the library has yet to confirm that the request is whole */
    WAITING,  /* for its job, and suspended */
    ANSWERED, /* its job is done, and it has been resumed */
    SENDING,
    DROPPED,
};

struct client {
    struct MHD_Connection *connection;
    int socket;
    enum client_state state;
    uint64_t since; /* when it became idle, its request was whole, or it began to read */
    uint64_t answer_size;
    uint64_t last_due; /* see previous_due in request.h */
    const struct route *route;
    struct request request;
    struct job job;
    bool checking; /* the job is the route's check, and another will follow */
};

struct server {
    const struct settings *settings;
    struct MHD_Daemon *daemon;
    int signals;
    struct jobs pools[POOL_COUNT];
    struct client *clients[CLIENT_LIMIT + CLOSING_LIMIT];
    size_t client_count;
};

static void end_request(struct client *client)
{
    request_free(&client->request);
    op_close(&client->job.output);
    client->job = (struct job){.output = -1};
    client->answer_size = 0;
    client->since = op_now();
    if (client->state != DROPPED)
        client->state = IDLE;
}

/* The library finds the socket closed, and frees the client. */
static void drop(struct server *server, struct client *client)
{
    if (client->state == WAITING) {
        if (!client->job.done)
            jobs_cancel(&server->pools[client->route->pool], &client->job);
        MHD_resume_connection(client->connection);
    }
    /* Otherwise the kernel would keep the unsent rest for a client that never reads. */
    if (client->state == SENDING)
        setsockopt(client->socket, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1},
                   sizeof(struct linger));
    shutdown(client->socket, SHUT_RDWR);
    client->state = DROPPED;
}

static bool drop_oldest(struct server *server, enum client_state state, const struct client *spared)
{
    struct client *oldest = NULL;
    for (size_t i = 0; i < server->client_count; i++) {
        struct client *client = server->clients[i];
        if (client->state == state && client != spared &&
            (!oldest || client->since < oldest->since))
            oldest = client;
    }
    if (oldest)
        drop(server, oldest);
    return oldest != NULL;
}

static void make_room(struct server *server, const struct client *newcomer)
{
    for (bool dropped = true; dropped;) {
        size_t count = 0, sending = 0;
        uint64_t unsent = 0;
        for (size_t i = 0; i < server->client_count; i++) {
            const struct client *client = server->clients[i];
            count += client->state != DROPPED;
            sending += client->state == SENDING;
            unsent += client->state == SENDING ? client->answer_size : 0;
        }
        /* Readers may not take so many places that newcomers displace each other. */
        if (unsent > UNSENT_BYTES || sending > CLIENT_LIMIT / 4)
            dropped = drop_oldest(server, SENDING, newcomer);
        else
            dropped = count > CLIENT_LIMIT && drop_oldest(server, IDLE, newcomer);
    }
}

static void note_connection(void *context, struct MHD_Connection *connection, void **own,
                            enum MHD_ConnectionNotificationCode code)
{
    struct server *server = context;
    struct client *client = *own;
    if (code == MHD_CONNECTION_NOTIFY_STARTED) {
        int fd = MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
        client =
            server->client_count < OP_COUNT_OF(server->clients) ? malloc(sizeof *client) : NULL;
        if (!client) {
            shutdown(fd, SHUT_RDWR);
            return;
        }
        *client = (struct client){connection, fd, .since = op_now(),
                                  .request.settings = server->settings, .job.output = -1};
        *own = server->clients[server->client_count++] = client;
        make_room(server, client);
    } else if (client) {
        size_t place = 0;
        while (server->clients[place] != client)
            place++;
        server->clients[place] = server->clients[--server->client_count];
        end_request(client);
        free(client);
    }
}

static void note_completion(void *context, struct MHD_Connection *connection, void **client,
                            enum MHD_RequestTerminationCode code)
{
    (void)context, (void)connection, (void)code;
    if (*client)
        end_request(*client);
}

static const char *header(struct MHD_Connection *connection, const char *name)
{
    return MHD_lookup_connection_value(connection, MHD_HEADER_KIND, name);
}

/* Answers a request that may not be made. Otherwise it only changes the client's state. */
static enum MHD_Result admit(const struct server *server, struct client *client, const char *path,
                             const char *method)
{
    struct MHD_Connection *connection = client->connection;
    bool for_pprof = client->route && client->route->for_pprof;
    if (!access_knows_host(server->settings, header(connection, MHD_HTTP_HEADER_HOST)))
        return respond_with_error(connection, MHD_HTTP_FORBIDDEN,
                                  "the Host header has no name that opserve knows as its own; use "
                                  "an IP address, or start opserve with --host-names NAME",
                                  for_pprof);
    if (!access_has_token(
            server->settings, header(connection, MHD_HTTP_HEADER_AUTHORIZATION),
            MHD_lookup_connection_value(connection, MHD_GET_ARGUMENT_KIND, "token"))) {
        if (strcmp(path, "/") == 0 &&
            strstr(header(connection, MHD_HTTP_HEADER_ACCEPT) ?: "", "text/html"))
            return respond_with_sign_in(connection);
        return respond_with_error(connection, MHD_HTTP_UNAUTHORIZED,
                                  "the token is missing or wrong; send the one that opserve "
                                  "printed, as 'Authorization: Bearer TOKEN' or ?token=TOKEN",
                                  for_pprof);
    }
    if (strcmp(method, MHD_HTTP_METHOD_GET) != 0 && strcmp(method, MHD_HTTP_METHOD_HEAD) != 0)
        return respond_with_error(connection, MHD_HTTP_METHOD_NOT_ALLOWED,
                                  "opserve only reads; use GET", for_pprof);
    if (header(connection, MHD_HTTP_HEADER_TRANSFER_ENCODING) ||
        strcmp(header(connection, MHD_HTTP_HEADER_CONTENT_LENGTH) ?: "0", "0") != 0)
        return respond_with_error(connection, MHD_HTTP_CONTENT_TOO_LARGE,
                                  "a request has no body; put the parameters in the URL",
                                  for_pprof);
    client->state = ADMITTED;
    return MHD_YES;
}

static enum MHD_Result take_parameter(void *context, enum MHD_ValueKind kind, const char *name,
                                      size_t name_size, const char *value, size_t value_size)
{
    (void)kind;
    struct client *client = context;
    struct job_result *result = &client->job.result;
    result->status =
        request_add(&client->request, name, name_size, value, value_size, &result->error);
    return result->status ? MHD_NO : MHD_YES;
}

static void work(void *context, FILE *output, struct job_result *result)
{
    const struct client *client = context;
    route_run(client->route, client->checking, &client->request, output, result);
}

static void add_job(struct server *server, struct client *client, bool checking, uint64_t due)
{
    op_close(&client->job.output);
    client->checking = checking;
    client->job = (struct job){.work = work, .context = client, .due = due, .output = -1};
    jobs_add(&server->pools[client->route->pool], &client->job);
}

static enum MHD_Result send_answer(struct server *server, struct client *client)
{
    if (client->job.result.status == -ECHILD)
        op_notice("%s: %s", client->route->path, client->job.result.error.text);
    enum MHD_Result result = respond_with_job(client->connection, &client->job,
                                              client->route->for_pprof, &client->answer_size);
    make_room(server, client);
    return result;
}

static enum MHD_Result begin_answer(struct server *server, struct client *client, const char *path)
{
    const struct route *route = client->route;
    if (strcmp(path, "/") == 0)
        return respond_with_explorer(client->connection);
    if (!route)
        return respond_with_error(client->connection, MHD_HTTP_NOT_FOUND,
                                  "there is no such path; use /, /api/v1/report, /api/v1/lines, "
                                  "/api/v1/sessions, /debug/pprof/profile or /metrics",
                                  false);
    client->request.time = op_clock_read(CLOCK_REALTIME);
    client->request.previous_due = client->last_due;
    MHD_get_connection_values_n(client->connection, MHD_GET_ARGUMENT_KIND, take_parameter, client);
    if (client->job.result.status)
        return send_answer(server, client);
    add_job(server, client, route->check != NULL, client->since);
    client->state = WAITING;
    MHD_suspend_connection(client->connection);
    return MHD_YES;
}

/* The library calls this after a request's head, again after its end, and again after a resume. */
static enum MHD_Result handle(void *context, struct MHD_Connection *connection, const char *path,
                              const char *method, const char *version, const char *body,
                              size_t *body_size, // NOLINT(readability-non-const-parameter)
                              void **own)
{
    (void)version, (void)body, (void)body_size;
    struct server *server = context;
    struct client *client = *own =
        MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
    enum client_state state = client ? client->state : DROPPED;
    if (state == IDLE) {
        client->route = route_find(path);
        return admit(server, client, path, method);
    }
    if (state != ADMITTED && state != ANSWERED)
        return MHD_NO;
    client->state = SENDING;
    client->since = op_now();
    return state == ADMITTED ? begin_answer(server, client, path) : send_answer(server, client);
}

struct server *server_start(const struct settings *settings, int socket)
{
    struct server *server = op_must(calloc(1, sizeof *server));
    server->settings = settings;
    for (size_t i = 0; i < POOL_COUNT; i++)
        server->pools[i].limits = pool_limits[i];

    sigset_t awaited;
    sigemptyset(&awaited);
    sigaddset(&awaited, SIGTERM);
    sigaddset(&awaited, SIGINT);
    sigaddset(&awaited, SIGCHLD);
    sigprocmask(SIG_BLOCK, &awaited, NULL);
    signal(SIGCHLD, SIG_DFL); /* A parent that ignores it would leave us no exit statuses. */
    signal(SIGPIPE, SIG_IGN);
    server->signals = signalfd(-1, &awaited, SFD_CLOEXEC | SFD_NONBLOCK);
    if (server->signals < 0)
        op_die("cannot wait for signals: %m");

    /* The library's log stays off, because it quotes requests, and so tokens. */
    server->daemon =
        MHD_start_daemon(MHD_USE_EPOLL | MHD_ALLOW_SUSPEND_RESUME, 0, NULL, NULL, handle, server,
                         MHD_OPTION_LISTEN_SOCKET, socket, MHD_OPTION_CONNECTION_LIMIT,
                         (unsigned)OP_COUNT_OF(server->clients), MHD_OPTION_CONNECTION_MEMORY_LIMIT,
                         (size_t)HEAD_BYTES, MHD_OPTION_NOTIFY_CONNECTION, note_connection, server,
                         MHD_OPTION_NOTIFY_COMPLETED, note_completion, server,
                         MHD_OPTION_SIGPIPE_HANDLED_BY_APP, 1, MHD_OPTION_END);
    if (!server->daemon)
        op_die("cannot start libmicrohttpd: %m");
    return server;
}

static void check_clients(struct server *server)
{
    uint64_t now = op_now();
    for (size_t i = 0; i < server->client_count; i++) {
        struct client *client = server->clients[i];
        bool done = client->state == WAITING && client->job.done;
        if (done && client->checking && !client->job.result.status) {
            client->last_due = client->job.result.due;
            add_job(server, client, false, client->since + client->last_due - client->request.time);
        } else if (done) {
            client->state = ANSWERED;
            MHD_resume_connection(client->connection);
        } else if ((client->state <= ADMITTED && now > client->since + IDLE_TIME) ||
                   (client->state == SENDING && now > client->since + SENDING_TIME)) {
            drop(server, client);
        }
    }
}

/* Sleeps until there is something to do, and drops the clients that have left their jobs. */
static void await_events(struct server *server)
{
    enum {
        CLIENTS = OP_COUNT_OF(server->clients)
    };
    struct pollfd watched[CLIENTS + POOL_COUNT * JOB_WORKER_LIMIT + 2];
    size_t count = 0;
    int timeout = server->client_count ? 1000 : -1;
    for (; count < server->client_count; count++) {
        const struct client *client = server->clients[count];
        watched[count] =
            (struct pollfd){.fd = client->state == WAITING ? client->socket : -1, POLLRDHUP};
        if (client->state == WAITING)
            timeout = TICK_MILLISECONDS;
    }
    for (size_t pool = 0; pool < POOL_COUNT; pool++)
        for (size_t i = 0; i < JOB_WORKER_LIMIT; i++)
            if (server->pools[pool].workers[i].job)
                watched[count++] =
                    (struct pollfd){.fd = server->pools[pool].workers[i].channel, POLLIN};
    watched[count++] = (struct pollfd){.fd = server->signals, POLLIN};
    watched[count++] = (struct pollfd){
        .fd = MHD_get_daemon_info(server->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd, POLLIN};
    /* The library has no timeouts of its own, so it gives one only when it has work left. */
    MHD_UNSIGNED_LONG_LONG own_timeout;
    if (MHD_get_timeout(server->daemon, &own_timeout) == MHD_YES)
        timeout = 0;
    if (poll(watched, count, timeout) < 0 && errno != EINTR)
        op_die("cannot wait for requests: %m");
    for (size_t i = 0; i < server->client_count; i++)
        if (watched[i].revents)
            drop(server, server->clients[i]);
}

static bool was_told_to_end(const struct server *server)
{
    struct signalfd_siginfo received;
    while (read(server->signals, &received, sizeof received) == sizeof received)
        if (received.ssi_signo != SIGCHLD)
            return true;
    return false;
}

void server_run(struct server *server)
{
    while (!was_told_to_end(server)) {
        MHD_run(server->daemon);
        for (size_t i = 0; i < POOL_COUNT; i++)
            jobs_advance(&server->pools[i]);
        check_clients(server);
        await_events(server);
    }
    for (size_t i = 0; i < server->client_count; i++)
        if (server->clients[i]->state == WAITING)
            drop(server, server->clients[i]);
    MHD_stop_daemon(server->daemon);
    for (size_t i = 0; i < POOL_COUNT; i++)
        jobs_free(&server->pools[i]);
    op_close(&server->signals);
    free(server);
}
