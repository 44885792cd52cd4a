/* opresolve: from addresses to functions and source lines, and from symbols to addresses. */
#include <strings.h>
#include <unistd.h>

#include "cli/cli.h"
#include "libutil/line_reader.h"
#include "libutil/text.h"
#include "tools/opresolve/printer.h"

enum {
    MAX_LINE = 1 << 20,     /* a longer line is refused and skipped */
    MAX_SKIPPED = 64 << 20, /* a line that goes on for this much more ends the command */
    BLOCK_SIZE = 1 << 16,
};

struct options {
    char *file, *symbol, *module;
    uint32_t pid;
    int kernel, list_modules;
    OP_ARRAY(char *) debug_folders;
};

struct resolver {
    struct target *target;
    struct printer printer;
    uint64_t line_number; /* of the line that is being read */
    size_t skipped;       /* bytes of that line, since it was refused as too long */
    bool refused;
};

enum flag {
    FLAG_FILE = 1,
    FLAG_PID,
    FLAG_SYMBOL,
    FLAG_MODULE,
    FLAG_FORMAT,
    FLAG_DEMANGLE,
    FLAG_DEBUG_FOLDER,
};

static enum op_demangling parse_demangling(const char *value)
{
    static const char *const names[] = {
        [OP_DEMANGLE_NONE] = "none",
        [OP_DEMANGLE_NORMAL] = "normal",
        [OP_DEMANGLE_SMART] = "smart",
        [OP_DEMANGLE_PLAIN] = "plain",
    };
    for (size_t i = 0; i < OP_COUNT_OF(names); i++)
        if (!strcasecmp(value, names[i]))
            return (enum op_demangling)i;
    op_die("--demangle takes none, normal, smart or plain, not '%s'", value);
}

static void set_once(char **option, const char *flag, const char *value)
{
    if (*option)
        op_die("%s is given twice: run opresolve once for each", flag);
    *option = op_must(strdup(value));
}

static void apply_flag(int flag, const char *value, struct options *options,
                       struct printer *printer)
{
    switch (flag) {
    case FLAG_FILE:
        set_once(&options->file, "-e", value);
        break;
    case FLAG_PID:
        options->pid = op_cli_number("--pid", value, 1, INT32_MAX);
        break;
    case FLAG_SYMBOL:
        set_once(&options->symbol, "--symbol", value);
        break;
    case FLAG_MODULE:
        set_once(&options->module, "--in", value);
        break;
    case FLAG_FORMAT:
        printer->json = !strcasecmp(value, "json");
        if (!printer->json && strcasecmp(value, "text") != 0)
            op_die("--format takes text or json, not '%s'", value);
        break;
    case FLAG_DEMANGLE:
        printer->demangling = parse_demangling(value);
        break;
    default:
        if (access(value, X_OK))
            op_die("cannot search --debug-dir %s: %s", value, strerror(errno));
        *(char **)op_must(OP_ARRAY_PUSH(&options->debug_folders)) = op_must(strdup(value));
    }
}

static void check_options(const struct options *options, size_t address_count)
{
    if ((options->file != NULL) + (options->pid != 0) + options->kernel != 1)
        op_die("say what to look in, with one of -e FILE, --pid PID and --kernel");
    if ((address_count != 0) + options->list_modules + (options->symbol != NULL) > 1)
        op_die("ask for one thing at a time: addresses, --modules or --symbol");
    if (options->module && !options->symbol)
        op_die("--in says where to look for a symbol: add --symbol NAME");
}

static void free_options(struct options *options)
{
    free(options->file);
    free(options->symbol);
    free(options->module);
    for (size_t i = 0; i < options->debug_folders.count; i++)
        free(options->debug_folders.items[i]);
    OP_ARRAY_FREE(&options->debug_folders);
}

static void answer_address(struct resolver *resolver, uint64_t address)
{
    struct answer answer;
    resolver->target->resolve(resolver->target, address, &answer);
    print_answer(&resolver->printer, address, &answer);
}

static void answer_arguments(struct resolver *resolver, const char **words)
{
    uint64_t address;
    for (const char **word = words; *word; word++)
        if (!op_parse_hex(*word, strlen(*word), &address))
            op_die("'%s' is not an address: write it in hex, like 0x401136", *word);
    for (; *words && op_parse_hex(*words, strlen(*words), &address); words++)
        answer_address(resolver, address);
}

/* A bad word gets a line of output too, because a coprocess may be waiting for one. */
static void refuse(struct resolver *resolver, const char *word, size_t length, const char *fault)
{
    char reason[160];
    snprintf(reason, sizeof reason, "'%.*s' %s", (int)OP_MIN(length, 40), word, fault);
    op_notice("line %ju: %s", (uintmax_t)resolver->line_number, reason);
    print_refusal(&resolver->printer, reason);
    resolver->refused = true;
}

static bool is_separator(char letter)
{
    return letter == ' ' || letter == ',' || (letter >= '\t' && letter <= '\r');
}

/* The refusal does not wait for the end of the line, which may never come. */
static void skip_long_line(struct resolver *resolver, const char *start, size_t size)
{
    if (!resolver->skipped)
        refuse(resolver, start, MAX_LINE, "starts a line of over 1 MiB: break it up");
    resolver->skipped += size;
    if (resolver->skipped > MAX_SKIPPED)
        op_die("line %ju does not end, so the rest of the input is not read",
               (uintmax_t)resolver->line_number);
}

static void answer_words(struct resolver *resolver, const struct op_line *line)
{
    const char *next = line->text, *end = next + line->length;
    while (next < end && *next != '#') {
        const char *word = next;
        while (next < end && !is_separator(*next) && *next != '#')
            next++;
        uint64_t address;
        if (next == word)
            next++;
        else if (op_parse_hex(word, (size_t)(next - word), &address))
            answer_address(resolver, address);
        else
            refuse(resolver, word, (size_t)(next - word),
                   "is not an address: write it in hex, like 0x401136");
    }
}

static void answer_line(struct resolver *resolver, const struct op_line *line)
{
    if (line->overlong)
        skip_long_line(resolver, line->text, 0);
    else
        answer_words(resolver, line);
    resolver->line_number++;
    resolver->skipped = 0;
}

/* Output is flushed before each read, so a coprocess gets its answer at once. */
static void answer_input(struct resolver *resolver)
{
    static char input[BLOCK_SIZE], output[BLOCK_SIZE];
    setvbuf(stdout, output, _IOFBF, sizeof output);
    if (isatty(STDIN_FILENO))
        op_notice("reading addresses, one a line; end with Ctrl-D");
    struct op_line_reader reader = {.limit = MAX_LINE};
    struct op_line line;
    for (ssize_t size; !fflush(stdout) && (size = read(STDIN_FILENO, input, sizeof input));) {
        if (size < 0 && errno == EINTR)
            continue;
        if (size < 0)
            op_die("cannot read addresses from standard input: %s", strerror(errno));
        if (resolver->target->refresh && resolver->target->refresh(resolver->target))
            printer_reset(&resolver->printer);
        op_line_reader_feed(&reader, input, (size_t)size);
        while (op_line_reader_next(&reader, &line))
            answer_line(resolver, &line);
        if (reader.overflowed)
            skip_long_line(resolver, op_buffer_text(&reader.partial), (size_t)size);
    }
    if (op_line_reader_finish(&reader, &line))
        answer_line(resolver, &line);
    op_line_reader_free(&reader);
}

static void answer_symbol(struct resolver *resolver, const struct options *options)
{
    struct symbol_answer answer;
    int status =
        resolver->target->symbol(resolver->target, options->module, options->symbol, &answer);
    if (status == -ENXIO)
        op_die("no module is called %s: --modules lists them", options->module);
    if (status)
        op_die("no symbol is called %s: it may be inlined or thread-local%s", options->symbol,
               options->kernel ? "" : ", or stripped and in need of its debug file");
    if (answer.symbol.indirect)
        op_notice("%s is an ifunc: this is the code that chooses among its variants",
                  options->symbol);
    print_symbol(&resolver->printer, options->symbol, &answer);
}

int main(int argc, const char **argv)
{
    struct options options = {0};
    const struct poptOption flags[] = {
        {"exe", 'e', POPT_ARG_STRING, NULL, FLAG_FILE, "look in a file, by link-time address",
         "FILE"},
        {"pid", 'p', POPT_ARG_STRING, NULL, FLAG_PID, "look in a running process", "PID"},
        {"kernel", 'k', POPT_ARG_NONE, &options.kernel, 0, "look in the running kernel", NULL},
        {"modules", 0, POPT_ARG_NONE, &options.list_modules, 0, "list what is loaded, and where",
         NULL},
        {"symbol", 0, POPT_ARG_STRING, NULL, FLAG_SYMBOL,
         "give the address of a function or variable", "NAME"},
        {"in", 0, POPT_ARG_STRING, NULL, FLAG_MODULE, "look for the symbol in this module only",
         "MODULE"},
        {"format", 0, POPT_ARG_STRING, NULL, FLAG_FORMAT, "text (the default) or json", "FORMAT"},
        {"demangle", 'D', POPT_ARG_STRING, NULL, FLAG_DEMANGLE,
         "none, normal (the default), smart or plain", "STYLE"},
        {"debug-dir", 0, POPT_ARG_STRING, NULL, FLAG_DEBUG_FOLDER,
         "also look here for debug files; may be repeated", "DIR"},
        POPT_TABLEEND,
    };
    struct op_cli cli = {
        .arguments = "(-e FILE | --pid PID | --kernel) [ADDRESS... | --modules | --symbol NAME]",
        .summary =
            "Turns hex addresses into function, file, line and inline chain. Given none, it\n"
            "reads them from standard input and answers each as it comes.",
        .example = "  opresolve -e ./vm 0x11a9\n"
                   "  opresolve --pid 4242 --symbol interpret\n"
                   "  opresolve --pid 4242 --modules --format=json\n",
        .options = flags,
    };
    struct resolver resolver = {.printer.demangling = OP_DEMANGLE_NORMAL, .line_number = 1};
    op_cli_start(&cli, argc, argv);
    char *value;
    for (int flag; (flag = op_cli_next(&cli, &value)); free(value))
        apply_flag(flag, op_must(value), &options, &resolver.printer);
    size_t address_count;
    const char **addresses = op_cli_words(&cli, &address_count);
    check_options(&options, address_count);

    if (isatty(STDERR_FILENO))
        setenv("DEBUGINFOD_PROGRESS", "1", false);
    struct op_debug_search search = {.folders = (const char *const *)options.debug_folders.items,
                                     .folder_count = options.debug_folders.count};
    if (options.file)
        resolver.target = open_file_target(options.file, &search);
    else if (options.pid)
        resolver.target = open_process_target(options.pid, &search);
    else
        resolver.target = open_kernel_target(&search);

    if (options.list_modules)
        print_modules(&resolver.printer, resolver.target);
    else if (options.symbol)
        answer_symbol(&resolver, &options);
    else if (address_count)
        answer_arguments(&resolver, addresses);
    else
        answer_input(&resolver);

    op_output_close(stdout);
    printer_reset(&resolver.printer);
    resolver.target->close(resolver.target);
    free_options(&options);
    op_cli_end(&cli);
    return resolver.refused;
}
