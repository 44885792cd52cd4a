#include "tools/opserve/listener.h"

#include <errno.h>
#include <netinet/in.h>
#include <string.h>

#include "cli/cli.h"
#include "libutil/io.h"
#include "libutil/text.h"

/* Copies the host, and returns the port's text. */
static const char *split_address(const char *address, char host[NI_MAXHOST])
{
    const char *colon = strrchr(address, ':'), *port = colon ? colon + 1 : address;
    int length = colon ? (int)(colon - address) : 0;
    bool bracketed = length > 2 && *address == '[' && address[length - 1] == ']';
    uint64_t number;
    if (!op_parse_decimal(port, strlen(port), &number) || number > UINT16_MAX ||
        (!bracketed && memchr(address, ':', (size_t)length)))
        op_die("--listen takes HOST:PORT, such as 127.0.0.1:4047 or [::1]:4047, not '%s'", address);
    if (length)
        snprintf(host, NI_MAXHOST, "%.*s", length - 2 * bracketed, address + bracketed);
    else
        snprintf(host, NI_MAXHOST, "127.0.0.1");
    return port;
}

static int listen_at(const struct addrinfo *place)
{
    int fd = socket(place->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd >= 0 && (setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) ||
                    bind(fd, place->ai_addr, place->ai_addrlen) || listen(fd, SOMAXCONN)))
        op_close(&fd);
    return fd;
}

static void describe_socket(struct listener *listener)
{
    union {
        struct sockaddr any;
        struct sockaddr_in four;
        struct sockaddr_in6 six;
    } own = {.six = {0}};
    if (getsockname(listener->socket, &own.any, &(socklen_t){sizeof own}))
        op_die("cannot learn the socket's address: %m");
    if (own.any.sa_family == AF_INET6) {
        listener->port = ntohs(own.six.sin6_port);
        listener->is_loopback = IN6_IS_ADDR_LOOPBACK(&own.six.sin6_addr);
        listener->is_wildcard = IN6_IS_ADDR_UNSPECIFIED(&own.six.sin6_addr);
    } else {
        uint32_t address = ntohl(own.four.sin_addr.s_addr);
        listener->port = ntohs(own.four.sin_port);
        listener->is_loopback = address >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
        listener->is_wildcard = address == INADDR_ANY;
    }
}

void listener_open(struct listener *listener, const char *address)
{
    const char *port = split_address(address, listener->host);
    struct addrinfo *places, hints = {.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    int status = getaddrinfo(listener->host, port, &hints, &places);
    if (status)
        op_die("cannot listen on %s: %s; give --listen an address of this machine", address,
               gai_strerror(status));
    const struct addrinfo *place = places;
    /* A name's other addresses are no way around a port in use: clients would reach its owner. */
    while ((listener->socket = listen_at(place)) < 0 && errno != EADDRINUSE && place->ai_next)
        place = place->ai_next;
    if (listener->socket < 0)
        op_die("cannot listen on %s: %m; choose another %s with --listen", address,
               errno == EADDRINUSE || errno == EACCES ? "port" : "address");
    freeaddrinfo(places);
    describe_socket(listener);
}
