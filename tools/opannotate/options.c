#include "tools/opannotate/options.h"

#include <fnmatch.h>
#include <sys/stat.h>

#include "cli/cli.h"
#include "cli/report/flags.h"

enum {
    FLAG_OUTPUT_DIR = 1,
    FLAG_SEARCH_DIRS,
    FLAG_BASE_DIRS,
    FLAG_INCLUDE_FILE,
    FLAG_EXCLUDE_FILE,
    FLAG_FORMAT,
    FLAG_SYNTAX,
    FLAG_OBJDUMP,
    FLAG_DEMANGLE,
    FLAG_MERGE,
    FLAG_VERBOSE,
};

/* "\," is a comma within a word. Blanks around a word, and slashes after it, are dropped. */
static void add_words(word_list *words, const char *flag, const char *list)
{
    size_t known = words->count;
    struct op_buffer word = {0};
    while (*(list += strspn(list, ", \t\r\n"))) {
        op_buffer_clear(&word);
        for (; *list && *list != ','; list++) {
            list += list[0] == '\\' && list[1] == ',';
            op_buffer_u8(&word, (uint8_t)*list);
        }
        while (word.size > 1 && strchr("/ \t\r\n", word.data[word.size - 1]))
            word.size--;
        *(char **)op_must(OP_ARRAY_PUSH(words)) = op_must(strdup(op_buffer_text(&word)));
    }
    op_buffer_free(&word);
    if (words->count == known)
        op_die("%s needs a value, or a list with commas", flag);
}

static void free_words(word_list *words)
{
    for (size_t i = 0; i < words->count; i++)
        free(words->items[i]);
    OP_ARRAY_FREE(words);
}

static void take_objdump_flags(struct options *options, char *list)
{
    static const char separators[] = " \t,=";
    for (char *rest, *word = strtok_r(list, separators, &rest); word;
         word = strtok_r(NULL, separators, &rest)) {
        word += strncmp(word, "-M", 2) == 0 ? 2 : 0;
        if (strcmp(word, "intel") == 0 || strcmp(word, "att") == 0)
            options->intel_syntax = *word == 'i';
        else if (*word && strcmp(word, "--disassembler-options") != 0)
            op_notice("ignoring '%s': of --objdump-params, only -M intel and -M att apply", word);
    }
}

static int checked(int result, const struct op_error *error)
{
    if (result < 0)
        op_die("%s", error->text);
    return result;
}

static void take_flag(struct options *options, int flag, char *value, unsigned *merged)
{
    struct op_error error;
    switch (flag) {
    case FLAG_OUTPUT_DIR:
        if (!*value)
            op_die("--output-dir needs a folder");
        free(options->output_dir);
        options->output_dir = op_must(strdup(value));
        break;
    case FLAG_SEARCH_DIRS:
        add_words(&options->search_dirs, "--search-dirs", value);
        break;
    case FLAG_BASE_DIRS:
        add_words(&options->base_dirs, "--base-dirs", value);
        break;
    case FLAG_INCLUDE_FILE:
        add_words(&options->include_files, "--include-file", value);
        break;
    case FLAG_EXCLUDE_FILE:
        add_words(&options->exclude_files, "--exclude-file", value);
        break;
    case FLAG_FORMAT:
        options->json = checked(op_flag_choose("--format", value, "text|json", &error), &error);
        break;
    case FLAG_SYNTAX:
        options->intel_syntax =
            checked(op_flag_choose("--syntax", value, "att|intel", &error), &error);
        break;
    case FLAG_OBJDUMP:
        take_objdump_flags(options, value);
        break;
    case OP_FLAG_FRAMES:
        options->query.frames = checked(op_flag_frames(value, &error), &error);
        options->frames_given = true;
        break;
    case FLAG_DEMANGLE:
        options->query.demangling = checked(op_flag_demangling(value, &error), &error);
        break;
    case FLAG_MERGE:
        *merged |= checked(op_flag_merges(value, &error), &error);
        break;
    case FLAG_VERBOSE:
        options->verbose = true;
        break;
    case OP_FLAG_THRESHOLD:
        checked(op_flag_threshold(value, &options->threshold, &error), &error);
        break;
    default:
        if (op_spec_add(&options->spec, flag - OP_FLAG_SPEC, value ? value : "", &error))
            op_die("%s", error.text);
    }
}

static void check_combination(const struct options *options)
{
    if (options->output_dir && (options->assembly || options->json))
        op_die("--output-dir writes annotated source files; with %s, redirect the output instead",
               options->json ? "--format=json" : "--assembly");
    if (options->base_dirs.count && !options->search_dirs.count)
        op_die("--base-dirs says where the sources were; add --search-dirs for where they are");
    for (size_t i = 0; i < options->search_dirs.count; i++) {
        struct stat facts;
        if (stat(options->search_dirs.items[i], &facts) || !S_ISDIR(facts.st_mode))
            op_notice("%s of --search-dirs is not a folder", options->search_dirs.items[i]);
    }
}

static const char summary[] = "Shows source or machine code, with the samples that fell on each "
                              "line.\n\n" OP_SPECIFICATION_HELP;

static const char example[] =
    "  opannotate -s -t 5 ./server             source files with 5% of its samples or more\n"
    "  opannotate -a -s -i parse               one function's instructions, with their source\n"
    "  opannotate -s -o out -b /build -d .     a tree of files; what was built in /build is here\n";

static const struct poptOption finding[] = {
    OP_FLAG("search-dirs", 'd', FLAG_SEARCH_DIRS, "LIST", "folders that hold the sources"),
    OP_FLAG("base-dirs", 'b', FLAG_BASE_DIRS, "LIST", "where those folders were at build time"),
    OP_FLAG("include-file", 0, FLAG_INCLUDE_FILE, "LIST", "only these files, folders or globs"),
    OP_FLAG("exclude-file", 0, FLAG_EXCLUDE_FILE, "LIST", "all but these"), POPT_TABLEEND};

static const struct poptOption arranging[] = {
    OP_FLAG("syntax", 0, FLAG_SYNTAX, "att|intel", "of x86 assembly"),
    OP_FLAG("objdump-params", 0, FLAG_OBJDUMP, "LIST",
            "-Mintel is --syntax=intel; others are ignored"),
    OP_FLAG("merge", 'm', FLAG_MERGE, "LIST", "cpu, lib, tid, tgid, unitmask, all"),
    OP_FLAG("demangle", 'D', FLAG_DEMANGLE, "STYLE", "none, normal, smart or plain"),
    OP_FLAG("verbose", 'V', FLAG_VERBOSE, "LIST", "list all that is missing; any LIST will do"),
    POPT_TABLEEND};

void options_parse(struct options *options, int argc, const char **argv)
{
    const struct poptOption viewing[] = {
        {"source", 's', POPT_ARG_NONE, &options->source, 0, "source files (the default)", NULL},
        {"assembly", 'a', POPT_ARG_NONE, &options->assembly, 0,
         "each function's instructions; with -s, among their source lines", NULL},
        {"fold-inlines", 0, POPT_ARG_NONE, &options->fold_inlines, 0,
         "charge inlined code to the line that calls it", NULL},
        OP_FLAG("format", 0, FLAG_FORMAT, "FORMAT", "text|json"),
        OP_FLAG("output-dir", 'o', FLAG_OUTPUT_DIR, "DIR",
                "write each source file below this folder"),
        POPT_TABLEEND};
    const struct poptOption flags[] = {OP_FLAG_GROUP(viewing, "Views:"),
                                       OP_FLAG_GROUP(op_selecting_flags, "Selection:"),
                                       OP_FLAG_GROUP(finding, "Source files:"),
                                       OP_FLAG_GROUP(arranging, "Layout:"), POPT_TABLEEND};
    struct op_cli cli = {.arguments = "[FLAG...] [SPECIFICATION...]",
                         .summary = summary,
                         .example = example,
                         .options = flags};
    options->argv = argv;
    options->query = (struct op_query_options){
        .detail = OP_KEEP_ADDRESSES, .demangling = OP_DEMANGLE_NORMAL, .identity = OP_SAME_ADDRESS};
    op_cli_start(&cli, argc, argv);
    unsigned merged = 0;
    char *value;
    for (int flag; (flag = op_cli_next(&cli, &value)); free(value))
        take_flag(options, flag, value, &merged);

    size_t count;
    struct op_error error;
    const char **words = op_cli_words(&cli, &count);
    if (op_spec_parse(&options->spec, NULL, words, count, &error))
        op_die("%s", error.text);
    op_cli_end(&cli);

    options->source |= !options->assembly;
    if (options->assembly && !options->frames_given)
        options->query.frames = OP_FRAMES_NATIVE;
    options->query.inlining = options->fold_inlines ? OP_INLINE_NONE : OP_INLINE_STORED;
    options->query.merge_unit_masks = merged & 1U << OP_MERGE_UNIT_MASK;
    options->query.split = op_implied_split(&options->spec, merged);
    check_combination(options);
}

void options_free(struct options *options)
{
    free(options->output_dir);
    free_words(&options->search_dirs);
    free_words(&options->base_dirs);
    free_words(&options->include_files);
    free_words(&options->exclude_files);
    op_spec_free(&options->spec);
}

/* A pattern stands for any run of a path's parts; one that begins with a slash, for the first. */
static bool lists_file(const word_list *patterns, const char *path)
{
    for (size_t i = 0; i < patterns->count; i++) {
        const char *pattern = patterns->items[i];
        pattern += strncmp(pattern, "./", 2) == 0 ? 2 : 0;
        for (const char *part = path; *part; part += strcspn(part, "/"), part += *part == '/')
            if (strcmp(pattern, part) == 0 || fnmatch(pattern, part, FNM_LEADING_DIR) == 0)
                return true;
    }
    return false;
}

bool options_want_file(const struct options *options, const char *path)
{
    if (!path)
        return !options->include_files.count;
    return (!options->include_files.count || lists_file(&options->include_files, path)) &&
           !lists_file(&options->exclude_files, path);
}
