/* opprobe list: the probes of files, or of a process and its libraries. */
#include <inttypes.h>

#include "cli/cli.h"
#include "cli/json.h"
#include "tools/opprobe/request.h"

#define WIDEST_COLUMN 48

/* The sites of one name in one file. Where they differ, an argument is as bad as its worst. */
struct entry {
    const struct op_sdt_site *sites;
    size_t site_count;
    bool semaphore;
    size_t argument_count;
    const char *types[OP_SDT_MAX_ARGUMENTS];
    enum reading readings[OP_SDT_MAX_ARGUMENTS];
};

static struct entry entry_at(const struct op_sdt_notes *notes, size_t first)
{
    struct entry entry = {.sites = &notes->sites.items[first]};
    for (; first + entry.site_count < notes->sites.count; entry.site_count++) {
        const struct op_sdt_site *site = &entry.sites[entry.site_count];
        if (strcmp(site->name, entry.sites->name) != 0 ||
            strcmp(site->provider, entry.sites->provider) != 0)
            break;
        struct op_sdt_argument arguments[OP_SDT_MAX_ARGUMENTS];
        size_t count = op_sdt_arguments(notes, site, arguments);
        for (size_t i = 0; i < count; i++) {
            const char *type = op_sdt_type_name(&arguments[i]);
            enum reading reading = forecast_reading(&arguments[i], notes->machine);
            entry.types[i] = entry.types[i] && strcmp(entry.types[i], type) != 0 ? "mixed" : type;
            entry.readings[i] = OP_MAX(entry.readings[i], reading);
        }
        entry.argument_count = OP_MAX(entry.argument_count, count);
        entry.semaphore |= site->semaphore != 0;
    }
    return entry;
}

static json_t *entry_json(const struct probe_file *file, const struct entry *entry)
{
    static const char *const readings[] = {"exact", "frame", "late", "unreadable"};
    json_t *arguments = op_must(json_array()), *locations = op_must(json_array());
    for (size_t i = 0; i < entry->argument_count; i++)
        json_array_append_new(arguments, json_pack("{ss ss}", "type", entry->types[i], "read",
                                                   readings[entry->readings[i]]));
    for (const struct op_sdt_site *site = entry->sites; site < entry->sites + entry->site_count;
         site++)
        json_array_append_new(locations,
                              json_pack("{so so? so}", "address", op_json_address(site->address),
                                        "semaphore",
                                        site->semaphore ? op_json_address(site->semaphore) : NULL,
                                        "operands", op_json_text(site->operands)));
    return op_must(json_pack("{so so so sI sb so so}", "provider",
                             op_json_text(entry->sites->provider), "name",
                             op_json_text(entry->sites->name), "file", op_json_text(file->path),
                             "sites", (json_int_t)entry->site_count, "semaphore", entry->semaphore,
                             "arguments", arguments, "locations", locations));
}

static void print_json(const struct catalog *catalog, FILE *output)
{
    json_t *list = op_must(json_array());
    for (size_t i = 0; i < catalog->files.count; i++) {
        const struct probe_file *file = catalog->files.items[i];
        for (size_t next = 0; next < file->notes.sites.count;) {
            struct entry entry = entry_at(&file->notes, next);
            json_array_append_new(list, entry_json(file, &entry));
            next += entry.site_count;
        }
    }
    op_json_print(output, json_pack("{so}", "probes", list));
}

static void print_sites(const struct entry *entry, FILE *output)
{
    for (size_t i = 0; i < entry->site_count; i++) {
        const struct op_sdt_site *site = &entry->sites[i];
        fprintf(output, "      at 0x%" PRIx64, site->address);
        if (site->semaphore)
            fprintf(output, ", semaphore 0x%" PRIx64, site->semaphore);
        fputs(*site->operands ? ": " : "", output);
        op_output_text(output, site->operands);
        fputc('\n', output);
    }
}

/* Returns true if it marked an argument. */
static bool print_entry(const struct entry *entry, size_t width, FILE *output)
{
    static const char *const marks[] = {"", "", "~", "?"};
    bool marked = false;
    fputs("  ", output);
    size_t used = op_output_text(output, entry->sites->provider) + 1;
    fputc(':', output);
    used += op_output_text(output, entry->sites->name);
    fprintf(output, "%*s  %5zu  %-*s", (int)(width - OP_MIN(width, used)), "", entry->site_count,
            entry->argument_count ? 10 : 0, entry->semaphore ? "yes" : "no");
    for (size_t i = 0; i < entry->argument_count; i++) {
        fprintf(output, " %s%s", marks[entry->readings[i]], entry->types[i]);
        marked |= entry->readings[i] >= READ_LATE;
    }
    fputc('\n', output);
    return marked;
}

static void print_text(const struct catalog *catalog, const struct request *request)
{
    FILE *output = request->output;
    bool marked = false;
    for (size_t i = 0; i < catalog->files.count; i++) {
        const struct op_sdt_notes *notes = &catalog->files.items[i]->notes;
        size_t width = strlen("PROBE");
        for (size_t j = 0; j < notes->sites.count; j++) {
            const struct op_sdt_site *site = &notes->sites.items[j];
            size_t length = strlen(site->provider) + 1 + strlen(site->name);
            width = OP_MAX(width, OP_MIN(length, WIDEST_COLUMN));
        }
        fputs(i ? "\n" : "", output);
        op_output_text(output, catalog->files.items[i]->path);
        fprintf(output, "\n  %-*s  SITES  SEMAPHORE  ARGUMENTS\n", (int)width, "PROBE");
        for (size_t next = 0; next < notes->sites.count;) {
            struct entry entry = entry_at(notes, next);
            marked |= print_entry(&entry, width, output);
            if (request->list_sites)
                print_sites(&entry, output);
            next += entry.site_count;
        }
    }
    if (marked)
        fputs("\n~ is read a moment after the hit; ? cannot be read\n", output);
}

int run_list(struct request *request)
{
    struct catalog catalog = catalog_create(request->warnings);
    struct op_error error;
    int status = request->pid ? catalog_add_process(&catalog, request->pid, &error) : 0;
    for (size_t i = 0; !status && i < request->word_count; i++)
        status = catalog_add_named(&catalog, request->words[i], NULL, &error);
    if (!status)
        request->output = op_output_open(request->output_path);
    if (status)
        op_notice("%s", error.text);
    else if (request->json)
        print_json(&catalog, request->output);
    else if (catalog.files.count)
        print_text(&catalog, request);
    else
        op_notice("found no static probes");
    catalog_free(&catalog);
    return status != 0;
}
