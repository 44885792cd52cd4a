#include "tools/opprobe/loader.h"

#include <fcntl.h>
#include <gelf.h>
#include <inttypes.h>
#include <limits.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/cli.h"
#include "client/opprobe/audit.h"
#include "libutil/io.h"
#include "libutil/private_file.h"

#define LISTING_LIMIT (4 << 20)
/* Thread-local storage for the libraries of programs that the command runs; jemalloc has 2.6 KB. */
#define SPARE_TLS 4096

/* The program that the kernel runs for `path`, with links resolved; NULL if there is none. */
static char *real_program(const char *path)
{
    char start[256] = "";
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    op_pread_all(fd, start, sizeof start - 1, 0);
    op_close(&fd);
    if (strncmp(start, "#!", 2) != 0)
        return realpath(path, NULL);
    char *interpreter = start + 2 + strspn(start + 2, " \t");
    interpreter[strcspn(interpreter, " \t\n")] = '\0';
    return realpath(interpreter, NULL);
}

struct headers {
    char loader[PATH_MAX]; /* "" if there is none */
    bool foreign;
    uint64_t tls_size;
};

static struct headers read_headers(const char *path)
{
    struct headers headers = {0};
    struct op_elf *elf = NULL;
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd >= 0 && !op_elf_open(fd, &elf, NULL)) {
        GElf_Phdr header;
        for (int i = 0; gelf_getphdr(op_elf_handle(elf), i, &header); i++) {
            if (header.p_type == PT_INTERP && header.p_filesz < PATH_MAX)
                op_pread_all(fd, headers.loader, header.p_filesz, header.p_offset);
            if (header.p_type == PT_TLS)
                headers.tls_size = header.p_memsz + header.p_align;
        }
        headers.foreign =
            (gelf_getclass(op_elf_handle(elf)) == ELFCLASS64) != (sizeof(void *) == 8);
    }
    op_elf_close(elf);
    op_close(&fd);
    return headers;
}

/* Runs the dynamic loader as ldd does, because only the loader knows all of its search rules. */
static void ask_loader(const char *loader, const char *program, struct op_buffer *listing)
{
    const char *words[] = {loader, "--list", program, NULL};
    posix_spawn_file_actions_t actions;
    int ends[2];
    pid_t pid;
    if (pipe2(ends, O_CLOEXEC))
        return;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
    bool started = !posix_spawn(&pid, loader, &actions, NULL, (char *const *)words, environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    op_read_all(ends[0], LISTING_LIMIT, listing);
    close(ends[0]);
    if (started)
        waitpid(pid, NULL, 0);
}

struct startup loader_add_startup_files(struct catalog *catalog, const char *program)
{
    char *real = real_program(program);
    if (!real)
        return (struct startup){0};
    catalog_add_path(catalog, real);
    struct headers headers = read_headers(real);
    struct startup startup = {.foreign = headers.foreign};
    struct op_buffer listing = {0};
    if (*headers.loader)
        ask_loader(headers.loader, real, &listing);

    /* Lines are "NAME => PATH (0xADDRESS)" or "PATH (0xADDRESS)". */
    char *text = op_must(strdup(op_buffer_text(&listing)));
    for (char *rest = text, *line; (line = strsep(&rest, "\n"));) {
        char *arrow = strstr(line, " => ");
        char *path = arrow ? arrow + 4 : line + strspn(line, " \t");
        char *address = strrchr(path, '(');
        if (address && address > path && strchr(path, '/')) {
            address[-1] = '\0';
            catalog_add_path(catalog, path);
            startup.tls_size += read_headers(path).tls_size;
        }
    }
    free(text);
    op_buffer_free(&listing);
    free(real);
    return startup;
}

/* Puts `item` first in a variable that is a list. Returns 0, or -1 with errno set. */
static int prepend(const char *variable, const char *item)
{
    const char *others = getenv(variable);
    char *list;
    if (asprintf(&list, "%s%s%s", item, others ? ":" : "", others ? others : "") < 0)
        return -1;
    int status = setenv(variable, list, 1);
    free(list);
    return status;
}

int loader_listen(const struct startup *startup, struct op_error *error)
{
    char *module = op_find_private_file(OP_AUDIT_MODULE, error);
    if (!module)
        return -ENOENT;
    /* Binding to no name makes the kernel pick an abstract one. */
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    socklen_t size = sizeof address;
    /* With a module, glibc sizes thread-local storage before it has seen the libraries, and refuses
     * to start a program whose libraries then need more. */
    char tunable[64];
    snprintf(tunable, sizeof tunable, "glibc.rtld.optional_static_tls=%" PRIu64,
             startup->tls_size + SPARE_TLS);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof address.sun_family) ||
        listen(fd, SOMAXCONN) || getsockname(fd, (struct sockaddr *)&address, &size) ||
        setenv(OP_AUDIT_VARIABLE, address.sun_path + 1, 1) || prepend("LD_AUDIT", module) ||
        prepend("GLIBC_TUNABLES", tunable)) {
        op_close(&fd);
        fd = op_fail(error, -errno, "cannot listen for the dynamic loader: %m");
    }
    free(module);
    return fd;
}

int loader_accept(int listener, uint32_t *pid)
{
    struct ucred peer = {0};
    socklen_t size = sizeof peer;
    int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    if (fd >= 0)
        getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size);
    *pid = (uint32_t)peer.pid;
    return fd;
}
