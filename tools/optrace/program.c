#include "tools/optrace/program.h"

#include <fcntl.h>
#include <gelf.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "libproc/launch.h"

/* The kernel's limits. */
#define SCRIPT_LINE_BYTES 256
#define SCRIPT_NESTING 4

/* The loader ignores a preloaded library when a program gains privileges. */
static int check_privileges(const char *path, struct op_error *error)
{
    struct stat status;
    struct statvfs file_system;
    if (stat(path, &status) || statvfs(path, &file_system) || file_system.f_flag & ST_NOSUID)
        return 0;
    const char *kind = NULL;
    if (status.st_mode & S_ISUID && status.st_uid != getuid())
        kind = "is setuid";
    else if (status.st_mode & S_ISGID && status.st_mode & S_IXGRP && status.st_gid != getgid())
        kind = "is setgid";
    else if (getuid() && getxattr(path, "security.capability", NULL, 0) > 0)
        kind = "has file capabilities";
    if (!kind)
        return 0;
    return op_fail(error, -EPERM,
                   "cannot trace %s: it %s, so its loader ignores the tracer; trace a plain copy",
                   path, kind);
}

/* A static program may be position-independent like a loader, but it is then marked as a program.
 */
static bool is_marked_as_program(Elf *elf, const GElf_Phdr *dynamic)
{
    Elf_Data *entries =
        elf_getdata_rawchunk(elf, (int64_t)dynamic->p_offset, dynamic->p_filesz, ELF_T_DYN);
    GElf_Dyn entry;
    for (int i = 0; entries && gelf_getdyn(entries, i, &entry) && entry.d_tag != DT_NULL; i++) {
        if (entry.d_tag == DT_FLAGS_1)
            return entry.d_un.d_val & DF_1_PIE;
    }
    return false;
}

static int check_elf(Elf *elf, const char *path, struct op_error *error)
{
    GElf_Ehdr header;
    size_t count = 0;
    if (!gelf_getehdr(elf, &header))
        return op_fail(error, -ENOEXEC, "cannot trace %s: its ELF header is damaged", path);
    if (header.e_machine != EM_X86_64 || header.e_ident[EI_CLASS] != ELFCLASS64) {
        bool is_32_bit = header.e_machine == EM_386 || header.e_machine == EM_X86_64;
        return op_fail(error, -ENOEXEC,
                       "cannot trace %s: it is built for another architecture%s, and optrace "
                       "supports only x86-64; sample it with operf",
                       path, is_32_bit ? " (32-bit x86)" : "");
    }
    if (elf_getphdrnum(elf, &count) || !count)
        return op_fail(error, -ENOEXEC, "cannot trace %s: it is not a whole program", path);

    for (size_t i = 0; i < count; i++) {
        GElf_Phdr segment;
        if (!gelf_getphdr(elf, (int)i, &segment))
            continue;
        bool is_loader = header.e_type == ET_DYN && segment.p_type == PT_DYNAMIC &&
                         !is_marked_as_program(elf, &segment);
        if (segment.p_type == PT_INTERP || is_loader)
            return 0;
    }
    return op_fail(error, -ENOEXEC,
                   "cannot trace %s: it is statically linked, so it makes no library calls; link "
                   "it dynamically, or sample it with operf",
                   path);
}

static int check_file(const char *path, unsigned nesting, struct op_error *error)
{
    char start[SCRIPT_LINE_BYTES] = "";
    int result = 0;
    /* What cannot be read may still run; if it goes untraced, that is reported afterwards. */
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd >= 0 && read(fd, start, sizeof start - 1) > 0 && !memcmp(start, ELFMAG, SELFMAG)) {
        elf_version(EV_CURRENT);
        Elf *elf = elf_begin(fd, ELF_C_READ, NULL);
        result = check_elf(elf, path, error);
        elf_end(elf);
    }
    if (fd >= 0)
        close(fd);
    if (strncmp(start, "#!", 2) != 0)
        return result ? result : check_privileges(path, error);

    char *interpreter = start + 2 + strspn(start + 2, " \t");
    interpreter[strcspn(interpreter, " \t\n")] = '\0';
    if (!*interpreter || nesting == SCRIPT_NESTING)
        return 0;
    result = op_check_executable(interpreter);
    if (result)
        return op_fail(error, result, "cannot run %s, the interpreter of %s: %m", interpreter,
                       path);
    return check_file(interpreter, nesting + 1, error);
}

int op_check_traceable(const char *path, struct op_error *error)
{
    return check_file(path, 0, error);
}
