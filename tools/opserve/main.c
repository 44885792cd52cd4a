/* opserve: the flags, and the start of the server. */
#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/cli.h"
#include "cli/report/flags.h"
#include "libsession/control/layout.h"
#include "libutil/io.h"
#include "libutil/text.h"
#include "tools/opserve/access.h"
#include "tools/opserve/listener.h"
#include "tools/opserve/server.h"

#define DEFAULT_ADDRESS "127.0.0.1:4047"

enum {
    FLAG_SESSION_DIR = 1,
    FLAG_SOURCE_DIRS,
    FLAG_HOST_NAMES,
};

/* Takes over the word. */
static void add_once(word_list *list, char *word)
{
    op_must(word);
    for (size_t i = 0; i < list->count; i++)
        if (strcmp(list->items[i], word) == 0) {
            free(word);
            return;
        }
    *(char **)op_must(OP_ARRAY_PUSH(list)) = word;
}

static void free_words(word_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        free(list->items[i]);
    OP_ARRAY_FREE(list);
}

static void add_session_dir(struct settings *settings, const char *path)
{
    char *real = realpath(path, NULL), *samples;
    if (real && asprintf(&samples, "%s/" OP_SAMPLES_NAME, real) < 0)
        op_die("out of memory");
    if (!real || access(samples, R_OK | X_OK)) {
        if (errno == EACCES)
            op_die(
                "cannot read %s: %m; record with --read-group GROUP, and run opserve in that group",
                path);
        op_die("no profile in %s; start oprofiled, or name its directory with --session-dir", path);
    }
    free(samples);
    add_once(&settings->session_dirs, real);
}

static void add_source_dir(struct settings *settings, const char *path)
{
    char *real = realpath(path, NULL);
    struct stat facts;
    if (!real || stat(real, &facts))
        op_die("cannot use %s for --source-dirs: %m", path);
    if (!S_ISDIR(facts.st_mode))
        op_die("--source-dirs takes folders, and %s is none", path);
    add_once(&settings->source_dirs, real);
}

static void take_flag(struct settings *settings, int flag, char *value)
{
    if (flag == FLAG_SESSION_DIR) {
        add_session_dir(settings, value);
        return;
    }
    for (char *rest, *word = strtok_r(value, ",", &rest); word; word = strtok_r(NULL, ",", &rest)) {
        word = op_text_trim(word);
        if (flag == FLAG_SOURCE_DIRS)
            add_source_dir(settings, word);
        else if (strpbrk(word, ":/*"))
            op_die("--host-names takes plain names, such as web-7.example.com, not '%s'", word);
        else
            add_once(&settings->host_names, strdup(word));
    }
}

/* `token` is NULL to leave it out. */
static void print_address(const struct listener *listener, const char *token)
{
    const char *host = listener->is_wildcard ? "127.0.0.1" : listener->host;
    printf(strchr(host, ':') ? "http://[%s]:%u/" : "http://%s:%u/", host, listener->port);
    if (token)
        fputs("?token=", stdout);
    for (const char *at = token ?: ""; *at; at++)
        printf(strchr("\"#%&'+<>\\", *at) ? "%%%02X" : "%c", *at);
    putchar('\n');
    op_output_close(stdout);
    if (!listener->is_loopback)
        op_notice("other machines can reach port %u, and HTTP does not hide the token or the "
                  "profile; on a network that you do not trust, use a tunnel or a proxy with TLS",
                  listener->port);
}

static const char summary[] =
    "Serves profiles over HTTP: an explorer for a browser, opreport's reports, pprof for central\n"
    "servers, and the recorder's counters. It only reads, and every request needs its token.";

static const char example[] =
    "  opserve                                 prints the address to open\n"
    "  opserve --session-dir a --session-dir b --source-dirs ~/src\n"
    "  opserve --listen 0.0.0.0:4047 --token-file token      for Parca and Prometheus\n";

int main(int argc, const char **argv)
{
    struct settings settings = {0};
    char *address = NULL, *token_file = NULL, *value;
    const struct poptOption options[] = {
        OP_FLAG("session-dir", 0, FLAG_SESSION_DIR, "DIR",
                "./oprofile_data if it exists, else /var/lib/oprofile; repeat it for several"),
        {"listen", 0, POPT_ARG_STRING, &address, 0, "instead of " DEFAULT_ADDRESS, "HOST:PORT"},
        {"token-file", 0, POPT_ARG_STRING, &token_file, 0, "a fixed token, not a new one", "FILE"},
        OP_FLAG("source-dirs", 0, FLAG_SOURCE_DIRS, "LIST", "show source from below these folders"),
        OP_FLAG("host-names", 0, FLAG_HOST_NAMES, "LIST", "further names that clients use for us"),
        POPT_TABLEEND};
    struct op_cli cli = {
        .arguments = "[FLAG...]", .summary = summary, .example = example, .options = options};
    op_cli_start(&cli, argc, argv);
    for (int flag; (flag = op_cli_next(&cli, &value)); free(value))
        take_flag(&settings, flag, value);
    size_t count;
    const char **words = op_cli_words(&cli, &count);
    if (count)
        op_die("'%s' is no flag; name a session with --session-dir", words[0]);
    op_cli_end(&cli);
    if (!settings.session_dirs.count)
        add_session_dir(&settings, access(OP_OPERF_SESSION_DIR, F_OK) ? OP_DAEMON_SESSION_DIR
                                                                      : OP_OPERF_SESSION_DIR);
    char secret[SECRET_TEXT], own_name[HOST_NAME_MAX + 1] = "";
    access_make_secret(secret);
    settings.token = token_file ? access_read_token(token_file) : op_must(strdup(secret));

    struct listener listener;
    listener_open(&listener, address ?: DEFAULT_ADDRESS);
    gethostname(own_name, sizeof own_name - 1);
    add_once(&settings.host_names, strdup("localhost"));
    add_once(&settings.host_names, strdup(own_name));
    add_once(&settings.host_names, strdup(listener.host));
    unsetenv("DEBUGINFOD_URLS"); /* No request shall make us download and store a file. */
    op_raise_descriptor_limit();
    struct server *server = server_start(&settings, listener.socket);
    /* A service's output is a log, where a lasting token must not be. */
    print_address(&listener, !token_file || isatty(STDOUT_FILENO) ? settings.token : NULL);
    server_run(server);

    free_words(&settings.session_dirs);
    free_words(&settings.source_dirs);
    free_words(&settings.host_names);
    free(settings.token);
    free(address);
    free(token_file);
    return EXIT_SUCCESS;
}
