/* opimport: imports a vmprof or perf profile, or names a vmprof profile's native code. */
#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include "cli/cli.h"
#include "libsession/control/directory.h"
#include "libutil/clock.h"
#include "libutil/io.h"
#include "tools/opimport/perf.h"
#include "tools/opimport/vmprof.h"

enum {
    SESSION_DIR = 1,
    PID,
    MAPS,
    MAPS_FROM,
    APPEND_SYMBOLS,
    FLAG_COUNT
};

static const struct poptOption flags[] = {
    {"session-dir", 'd', POPT_ARG_STRING, NULL, SESSION_DIR,
     "where the profile goes (./" OP_OPERF_SESSION_DIR ")", "DIR"},
    {"pid", 'p', POPT_ARG_STRING, NULL, PID, "vmprof: take the memory map from the running process",
     "PID"},
    {"maps", 0, POPT_ARG_STRING, NULL, MAPS, "vmprof: take it from a copy of /proc/PID/maps",
     "FILE"},
    {"maps-from", 0, POPT_ARG_STRING, NULL, MAPS_FROM,
     "vmprof: take it from a session that saw the process", "SESSION"},
    {"append-symbols", 0, POPT_ARG_NONE, NULL, APPEND_SYMBOLS,
     "vmprof: add the native functions' names to the file; import it only if --session-dir is "
     "given",
     NULL},
    POPT_TABLEEND};

struct job {
    char *values[FLAG_COUNT];
    bool append_symbols;
    const char *path;
    FILE *stream;
    uint64_t modified;
    struct op_session_dir session;
};

static const char *session_path(const struct job *job)
{
    return job->values[SESSION_DIR] ? job->values[SESSION_DIR] : OP_OPERF_SESSION_DIR;
}

/* As with operf, what was the current profile becomes the previous one. */
static int begin_profile(struct job *job)
{
    struct op_error error;
    if (op_session_dir_open(&job->session, session_path(job), OP_NO_GROUP, OP_NO_GROUP, 0,
                            &error) ||
        op_session_dir_retire_current(&job->session, &error))
        op_die("%s", error.text);
    int folder = op_session_dir_current(&job->session);
    if (folder < 0)
        op_die("cannot create a profile in %s: %s", session_path(job), strerror(-folder));
    return folder;
}

static void end_profile(struct job *job, int folder, uint64_t samples)
{
    close(folder);
    op_session_dir_close(&job->session);
    op_notice("imported %" PRIu64 " samples; see them with: opreport --session-dir %s -l", samples,
              session_path(job));
}

static void find_memory_map(struct job *job, const struct op_vmprof *profile,
                            const struct op_vmprof_ids *unnamed, struct op_memory_map *map)
{
    struct op_buffer text = {0};
    int status;
    if (job->values[PID]) {
        op_memory_map_from_pid(map,
                               (uint32_t)op_cli_number("--pid", job->values[PID], 1, INT32_MAX));
    } else if (job->values[MAPS_FROM]) {
        op_memory_map_from_session(map, job->values[MAPS_FROM], unnamed);
    } else if (!job->values[MAPS]) {
        op_memory_map_from_text(map, profile->memory_map.next, op_cursor_left(&profile->memory_map),
                                "the profile's trailer");
    } else if ((status = op_read_file(AT_FDCWD, job->values[MAPS], 256 << 20, &text))) {
        op_die("cannot read %s: %s", job->values[MAPS], strerror(-status));
    } else {
        op_memory_map_from_text(map, text.data, text.size, job->values[MAPS]);
        if (!map->regions.count)
            op_die("%s lists no executable mapping: give a copy of /proc/PID/maps",
                   job->values[MAPS]);
    }
    op_buffer_free(&text);
    if (!unnamed->count || map->regions.count)
        return;
    /* Appending placeholder names would keep a later run from adding the real names. */
    (job->append_symbols ? op_die
                         : op_notice)("%s has %zu unnamed native addresses and no memory map: give "
                                      "--pid, --maps or --maps-from to name them",
                                      job->path, unnamed->count);
}

/* Returns false at the end of the stream, or after an error. */
static bool read_more(struct job *job, struct op_buffer *bytes, size_t size)
{
    size_t got = fread(op_must(op_buffer_room(bytes, size)), 1, size, job->stream);
    bytes->size += got;
    return got == size;
}

static void handle_vmprof(struct job *job, struct op_buffer *bytes)
{
    /* The stream may never end, so what has come so far decides whether to read on. */
    size_t size = OP_VMPROF_OPENING_SIZE - bytes->size;
    for (bool has_more = true; has_more && bytes->size <= OP_VMPROF_SIZE_LIMIT; size = 1 << 16) {
        has_more = read_more(job, bytes, size);
        if (!ferror(job->stream) && !op_vmprof_recognize(bytes->data, bytes->size))
            op_die("%s is neither a vmprof profile nor a perf.data file%s", job->path,
                   ftello(job->stream) < 0 || job->stream == stdin
                       ? "; a gzipped perf.data must be given by its path, or through zcat"
                       : "");
    }
    if (ferror(job->stream) || bytes->size > OP_VMPROF_SIZE_LIMIT)
        op_die("cannot read %s: %s", job->path, strerror(ferror(job->stream) ? errno : EFBIG));
    struct op_vmprof profile;
    struct op_error error;
    if (op_vmprof_parse(bytes, &profile, &error))
        op_die("%s: %s", job->path, error.text);
    if (profile.is_cut)
        op_notice("%s is cut short at byte %zu; what came before was read", job->path,
                  profile.records_end);

    struct op_vmprof_ids native = {0}, code = {0};
    struct op_memory_map map = {0};
    if (op_vmprof_unnamed(&profile, OP_VMPROF_FRAME_NATIVE, &native) ||
        op_vmprof_unnamed(&profile, OP_VMPROF_FRAME_CODE, &code))
        op_die("out of memory");
    find_memory_map(job, &profile, &native, &map);
    if (code.count)
        op_notice("%zu functions were sampled but never named, as happens when a program is killed",
                  code.count);
    if (job->append_symbols)
        op_notice("added %d native names to %s", op_import_append_symbols(job->path, &map),
                  job->path);
    if (!job->append_symbols || job->values[SESSION_DIR]) {
        int folder = begin_profile(job);
        end_profile(job, folder, op_import_vmprof(&profile, &map, job->modified, folder));
    }
    op_memory_map_free(&map);
    OP_ARRAY_FREE(&native);
    OP_ARRAY_FREE(&code);
    op_vmprof_free(&profile);
}

static void handle_perf(struct job *job, const void *magic)
{
    if (job->append_symbols || job->values[PID] || job->values[MAPS] || job->values[MAPS_FROM])
        op_die(
            "%s is a perf.data file, which has its own memory maps: leave out the flags for vmprof",
            job->path);
    struct op_perf_file *file = op_must(malloc(sizeof *file));
    struct op_error error;
    if (op_perf_file_open(file, job->stream, magic, &error))
        op_die("%s: %s", job->path, error.text);
    int folder = begin_profile(job);
    end_profile(job, folder, op_import_perf(file, job->path, job->modified, folder));
    op_perf_file_close(file);
    free(file);
}

/* A perf.data file is not read in order, so a gzipped one is unpacked into a temporary file. */
static void unzip_if_perf(struct job *job)
{
    char bytes[1 << 16];
    gzFile packed = gzopen(job->path, "re");
    int size = packed && !gzdirect(packed) ? gzread(packed, bytes, OP_PERF_MAGIC_SIZE) : 0;
    if (size > 0 && op_perf_file_recognize(bytes, (size_t)size)) {
        fclose(job->stream);
        for (job->stream = tmpfile(); job->stream && size > 0;
             size = gzread(packed, bytes, sizeof bytes))
            fwrite(bytes, 1, (size_t)size, job->stream);
        if (!job->stream || fflush(job->stream) || ferror(job->stream))
            op_die("cannot unpack %s in " P_tmpdir ": %m; unpack it with gunzip", job->path);
        if (size < 0)
            op_die("%s", gzerror(packed, &size));
        rewind(job->stream);
    }
    gzclose(packed);
}

static void handle(struct job *job)
{
    bool is_stdin = !strcmp(job->path, "-");
    struct stat status;
    if (is_stdin && job->append_symbols)
        op_die("--append-symbols needs the profile's path");
    if (!(job->stream = is_stdin ? stdin : fopen(job->path, "re")) ||
        fstat(fileno(job->stream), &status))
        op_die("cannot read %s: %m", job->path);
    job->modified = op_nanoseconds(status.st_mtim);
    if (!is_stdin && S_ISREG(status.st_mode))
        unzip_if_perf(job);
    struct op_buffer bytes = {0};
    read_more(job, &bytes, OP_PERF_MAGIC_SIZE);
    if (op_perf_file_recognize(bytes.data, bytes.size))
        handle_perf(job, bytes.data);
    else
        handle_vmprof(job, &bytes);
    op_buffer_free(&bytes);
    fclose(job->stream);
}

int main(int argc, const char **argv)
{
    struct op_cli cli = {.arguments = "[FLAG...] FILE",
                         .summary = "Imports a vmprof profile or a perf.data file (- for standard "
                                    "input) as a session that\nopreport can show.",
                         .example = "  opimport perf.data && opreport -l\n  opimport --maps "
                                    "maps.txt --append-symbols pypy.prof\n",
                         .options = flags};
    struct job job = {0};
    op_cli_start(&cli, argc, argv);
    char *value;
    for (int flag; (flag = op_cli_next(&cli, &value));) {
        job.append_symbols |= flag == APPEND_SYMBOLS;
        free(job.values[flag]);
        job.values[flag] = value;
    }
    size_t count;
    job.path = op_cli_words(&cli, &count)[0];
    if (count != 1)
        op_die("give one profile; see opimport --help");
    if (!!job.values[PID] + !!job.values[MAPS] + !!job.values[MAPS_FROM] > 1)
        op_die("give only one of --pid, --maps and --maps-from");
    handle(&job);
    for (size_t i = 0; i < FLAG_COUNT; i++)
        free(job.values[i]);
    op_cli_end(&cli);
    return EXIT_SUCCESS;
}
