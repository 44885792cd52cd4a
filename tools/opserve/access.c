#include "tools/opserve/access.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <netdb.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/cli.h"
#include "libutil/io.h"
#include "libutil/text.h"

enum {
    TOKEN_FILE_LIMIT = 1024,
    SAFE_TOKEN_LENGTH = 16,
};

void access_make_secret(char text[SECRET_TEXT])
{
    uint64_t bits[2];
    if (getentropy(bits, sizeof bits))
        op_die("cannot get random bytes from the kernel: %m");
    snprintf(text, SECRET_TEXT, "%016" PRIx64 "%016" PRIx64, bits[0], bits[1]);
}

char *access_read_token(const char *path)
{
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    struct op_buffer content = {0};
    int status = op_read_file(AT_FDCWD, path, TOKEN_FILE_LIMIT, &content);
    if (status == -EFBIG)
        op_die("%s has more than %d bytes; it must hold only the token", path, TOKEN_FILE_LIMIT);
    if (status)
        op_die("cannot read the token in %s: %s", path, strerror(-status));

    char *copy = op_must(strdup(op_buffer_text(&content)));
    bool is_word = strlen(copy) == content.size;
    size_t mark = strlen(byte_order_mark);
    const char *text = op_text_trim(copy + (strncmp(copy, byte_order_mark, mark) ? 0 : mark));
    for (const char *at = text; *at; at++)
        is_word &= *at > ' ' && *at <= '~';
    if (!*text || !is_word)
        op_die("%s must hold one word of ASCII characters; make one with: "
               "head -c 16 /dev/urandom | basenc --base16",
               path);
    if (strlen(text) < SAFE_TOKEN_LENGTH)
        op_notice("the token in %s can be guessed; make it %d characters or longer", path,
                  SAFE_TOKEN_LENGTH);
    struct stat facts;
    if (!stat(path, &facts) && (facts.st_mode & S_IROTH))
        op_notice("the mode of %s lets all users read the token; use chmod o-r", path);
    char *token = op_must(strdup(text));
    free(copy);
    op_buffer_free(&content);
    return token;
}

/* The time that this takes does not tell how much of a guess was right. */
static bool is_token(const char *token, const char *guess)
{
    size_t length = strlen(token), guessed = strlen(guess);
    volatile unsigned char difference = length != guessed;
    for (size_t i = 0; i < guessed; i++) {
        /* A token in base64 that is pasted into a URL arrives with a blank for each plus. */
        char letter = (char)(guess[i] == ' ' ? '+' : guess[i]);
        difference |= (unsigned char)(letter ^ token[i % length]);
    }
    return !difference;
}

bool access_has_token(const struct settings *settings, const char *authorization,
                      const char *parameter)
{
    static const char scheme[] = "Bearer ";
    if (authorization && strncasecmp(authorization, scheme, strlen(scheme)) == 0) {
        const char *guess = authorization + strlen(scheme);
        if (is_token(settings->token, guess + strspn(guess, " ")))
            return true;
    }
    return parameter && is_token(settings->token, parameter);
}

bool access_knows_host(const struct settings *settings, const char *header)
{
    if (!header)
        return false;
    bool bracketed = *header == '[';
    header += bracketed;
    size_t length = strcspn(header, bracketed ? "]" : ":");
    char name[NI_MAXHOST];
    if (!length || length >= sizeof name || (bracketed && !header[length]))
        return false;
    const char *port = header + length + bracketed;
    if (*port && (*port != ':' || port[1 + strspn(port + 1, "0123456789")]))
        return false;
    snprintf(name, sizeof name, "%.*s", (int)(length - (header[length - 1] == '.')), header);

    struct in6_addr address;
    if (inet_pton(bracketed ? AF_INET6 : AF_INET, name, &address) == 1)
        return true;
    for (size_t i = 0; i < settings->host_names.count; i++)
        if (strcasecmp(name, settings->host_names.items[i]) == 0)
            return true;
    return false;
}
