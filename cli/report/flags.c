#include "cli/report/flags.h"

#include <strings.h>

const struct poptOption op_selecting_flags[] = {
    OP_FLAG("session-dir", 0, OP_FLAG_SPEC + OP_SPEC_SESSION_DIR, "DIR",
            "./oprofile_data if it exists, else /var/lib/oprofile; repeat it to merge sessions"),
    OP_FLAG("since", 0, OP_FLAG_SPEC + OP_SPEC_SINCE, "TIME", "-5m, 14:30, ISO 8601 or @EPOCH"),
    OP_FLAG("until", 0, OP_FLAG_SPEC + OP_SPEC_UNTIL, "TIME", "likewise"),
    OP_FLAG("include-symbols", 'i', OP_FLAG_SPEC + OP_SPEC_INCLUDE_SYMBOLS, "LIST", "only these"),
    OP_FLAG("exclude-symbols", 'e', OP_FLAG_SPEC + OP_SPEC_EXCLUDE_SYMBOLS, "LIST",
            "all but these"),
    OP_FLAG("exclude-dependent", 'x', OP_FLAG_SPEC + OP_SPEC_EXCLUDE_DEPENDENT, NULL,
            "leave out each program's libraries, generated code and time in the kernel"),
    OP_FLAG(
        "frames", 0, OP_FLAG_FRAMES, "all|source|native",
        "a language's frames among the native ones, alone, or the interpreter's in their place"),
    OP_FLAG("threshold", 't', OP_FLAG_THRESHOLD, "PERCENT", "hide what is below this share"),
    OP_FLAG("image-path", 'p', OP_FLAG_SPEC + OP_SPEC_IMAGE_PATH, "LIST",
            "folders that hold binaries or debug files"),
    OP_FLAG("root", 'R', OP_FLAG_SPEC + OP_SPEC_ROOT, "DIR", "look for binaries below this folder"),
    POPT_TABLEEND};

int op_flag_choose(const char *flag, const char *word, const char *choices, struct op_error *error)
{
    word += strspn(word, " \t");
    size_t length = strlen(word);
    while (length && strchr(" \t\r\n", word[length - 1]))
        length--;
    const char *choice = choices;
    for (int place = 0; *choice; place++) {
        size_t size = strcspn(choice, "|");
        if (size == length && strncasecmp(choice, word, length) == 0)
            return place;
        choice += size + (choice[size] == '|');
    }
    return op_fail(error, -EINVAL, "%s takes %s, not '%s'", flag, choices, word);
}

int op_flag_threshold(const char *text, double *percent, struct op_error *error)
{
    char *end;
    *percent = strtod(text, &end);
    if (end == text || end[strspn(end, "% \t\r\n")] || !(*percent >= 0 && *percent <= 100))
        return op_fail(error, -EINVAL,
                       "--threshold takes a percentage from 0 to 100, such as 0.5, not '%s'", text);
    return 0;
}

int op_flag_frames(const char *word, struct op_error *error)
{
    return op_flag_choose("--frames", word, "all|source|native", error);
}

int op_flag_demangling(const char *word, struct op_error *error)
{
    return op_flag_choose("--demangle", word, "none|normal|smart|plain", error);
}

int op_flag_merges(char *list, struct op_error *error)
{
    int merged = 0;
    for (char *rest, *word = strtok_r(list, ",", &rest); word; word = strtok_r(NULL, ",", &rest)) {
        int what = op_flag_choose("--merge", word, "lib|cpu|tgid|tid|unitmask|all", error);
        if (what < 0)
            return what;
        merged |= what == OP_MERGE_ALL ? (1 << OP_MERGE_ALL) - 1 : 1 << what;
    }
    return merged & 1 << OP_MERGE_TGID ? merged | 1 << OP_MERGE_TID : merged;
}

enum op_split op_implied_split(const struct op_spec *spec, unsigned merged)
{
    static const enum op_spec_key keys[] = {
        [OP_SPLIT_CPU] = OP_SPEC_CPU, [OP_SPLIT_TGID] = OP_SPEC_TGID, [OP_SPLIT_TID] = OP_SPEC_TID};
    for (enum op_split split = OP_SPLIT_CPU; split <= OP_SPLIT_TID; split++)
        if (spec->values[keys[split]].count > 1 && !(merged & 1U << split))
            return split;
    return OP_SPLIT_NONE;
}
