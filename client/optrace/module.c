#include "client/optrace/module.h"

#include <errno.h>

#include "client/optrace/system.h"

#define MAX_MODULES 4096 /* the calls of further libraries are missing, and that is reported */
#define MAX_HEADER_DISTANCE (1UL << 31) /* from the dynamic section; code reaches no further */
#define PAGE_BYTES 4096
#define VERSION_HIDDEN 0x8000

static struct op_trace_module modules[MAX_MODULES];
static size_t module_count;
static uint32_t last_serial;

struct op_trace_module *op_module_next(const struct op_trace_module *module)
{
    size_t count = OP_LOAD(&module_count);
    for (size_t i = module ? (size_t)(module - modules) + 1 : 0; i < count; i++) {
        if (OP_LOAD(&modules[i].end))
            return &modules[i];
    }
    return NULL;
}

struct op_trace_module *op_module_at(uintptr_t address)
{
    struct op_trace_module *module = op_module_next(NULL);
    while (module && (address < module->start || address >= module->end))
        module = op_module_next(module);
    return module;
}

bool op_module_code(const struct op_trace_module *module, uintptr_t address, struct op_code *code)
{
    for (size_t i = 0; i < module->layout.segment_count; i++) {
        const Elf64_Phdr *segment = &module->layout.segments[i];
        uintptr_t start = module->layout.bias + segment->p_vaddr;
        if (segment->p_type == PT_LOAD && (segment->p_flags & (PF_R | PF_X)) == (PF_R | PF_X) &&
            address - start < segment->p_filesz) {
            *code = (struct op_code){(const uint8_t *)start,
                                     (const uint8_t *)start + segment->p_filesz, &module->layout};
            return true;
        }
    }
    return false;
}

static void read_dynamic_section(struct op_trace_module *module, uintptr_t end)
{
    const Elf64_Dyn *soname = NULL;
    for (const Elf64_Dyn *entry = module->map->l_ld; entry->d_tag != DT_NULL; entry++) {
        /* glibc has added the bias to some of these, and musl to none. */
        uintptr_t value = entry->d_un.d_val;
        bool has_bias = value >= module->start && value < end;
        const void *address = (void *)(has_bias ? value : value + module->layout.bias);
        switch (entry->d_tag) {
        case DT_SYMTAB:
            module->symbols = address;
            break;
        case DT_STRTAB:
            module->strings = address;
            break;
        case DT_SONAME:
            soname = entry;
            break;
        case DT_GNU_HASH:
            module->gnu_hash = address;
            break;
        case DT_HASH:
            module->sysv_hash = address;
            break;
        case DT_VERSYM:
            module->versions = address;
            break;
        case DT_VERDEF:
            module->defined_versions = address;
            break;
        case DT_VERNEED:
            module->needed_versions = address;
            break;
        case DT_RELA:
        case DT_JMPREL:
            module->relocations[entry->d_tag == DT_JMPREL].items = address;
            break;
        case DT_RELASZ:
        case DT_PLTRELSZ:
            module->relocations[entry->d_tag == DT_PLTRELSZ].count = value / sizeof(Elf64_Rela);
            break;
        default:
            break;
        }
    }
    module->soname = soname && module->strings ? module->strings + soname->d_un.d_val : "";
}

/* The kernel reads the set of signals before it refuses this operation, which does not exist. */
static bool is_readable(uintptr_t address)
{
    return OP_SYSCALL(SYS_rt_sigprocmask, -1, address, NULL, sizeof(uint64_t)) == -EINVAL;
}

static bool is_header_of(const struct link_map *map, uintptr_t address)
{
    const Elf64_Ehdr *header = (const void *)address;
    if (!address || !is_readable(address) || !op_after((const char *)header->e_ident, ELFMAG))
        return false;
    const Elf64_Phdr *segment = (const void *)(address + header->e_phoff);
    for (size_t i = 0; i < header->e_phnum; i++, segment++) {
        if (!is_readable((uintptr_t)segment) || !is_readable((uintptr_t)&segment->p_vaddr))
            return false;
        if (segment->p_type == PT_DYNAMIC)
            return map->l_addr + segment->p_vaddr == (uintptr_t)map->l_ld;
    }
    return false;
}

/*
 * The link map does not say where the ELF header is. Nearly every library has it at link-time
 * address 0. In the others it begins one of the pages below the dynamic section.
 */
static const Elf64_Ehdr *find_header(const struct link_map *map)
{
    if (is_header_of(map, map->l_addr))
        return (const void *)map->l_addr;
    uintptr_t page = (uintptr_t)map->l_ld & -(uintptr_t)PAGE_BYTES;
    for (size_t left = MAX_HEADER_DISTANCE / PAGE_BYTES; left && page; left--, page -= PAGE_BYTES) {
        if (is_header_of(map, page))
            return (const void *)page;
    }
    return NULL;
}

struct op_trace_module *op_module_add(const struct link_map *map, const void *name_space,
                                      const char *name, const Elf64_Phdr *segments, size_t count)
{
    if (!segments) {
        const Elf64_Ehdr *header = find_header(map);
        if (!header)
            return NULL;
        segments = (const void *)((const char *)header + header->e_phoff);
        count = header->e_phnum;
    }
    size_t index = 0;
    while (index < module_count && modules[index].end)
        index++;
    if (index == MAX_MODULES)
        return NULL;

    struct op_trace_module *module = &modules[index];
    *module = (struct op_trace_module){.start = UINTPTR_MAX,
                                       .serial = ++last_serial,
                                       .map = map,
                                       .name_space = name_space,
                                       .layout = {map->l_addr, segments, count, 0}};
    for (size_t i = 0; name[i] && i < sizeof module->name - 1; i++)
        module->name[i] = name[i];

    uintptr_t end = 0;
    bool is_this_file = false;
    for (const Elf64_Phdr *segment = segments; segment < segments + count; segment++) {
        uintptr_t address = module->layout.bias + segment->p_vaddr;
        if (segment->p_type == PT_LOAD) {
            module->start = address < module->start ? address : module->start;
            end = address + segment->p_memsz > end ? address + segment->p_memsz : end;
        } else if (segment->p_type == PT_GNU_EH_FRAME) {
            module->layout.unwind_index = address;
        } else if (segment->p_type == PT_DYNAMIC) {
            is_this_file = address == (uintptr_t)map->l_ld;
        }
    }
    if (!is_this_file)
        return NULL;
    read_dynamic_section(module, end);
    if (!module->symbols || !module->strings)
        return NULL;
    OP_STORE(&module->end, end);
    if (index == module_count)
        OP_STORE(&module_count, index + 1);
    return module;
}

void op_module_remove(struct op_trace_module *module)
{
    OP_STORE(&module->end, 0);
    module->serial = 0;
    if (module->hooks)
        OP_SYSCALL(SYS_munmap, module->hooks, module->hook_bytes);
}

/* Returns NULL for a symbol without a version. */
static const char *version_of(const struct op_trace_module *module, const Elf64_Sym *symbol)
{
    unsigned index = module->versions ? module->versions[symbol - module->symbols] : 0;
    index &= ~VERSION_HIDDEN;
    if (index <= VER_NDX_GLOBAL)
        return NULL;
    for (const Elf64_Verdef *version = module->defined_versions; version;) {
        const char *at = (const char *)version;
        if (version->vd_ndx == index)
            return module->strings + ((const Elf64_Verdaux *)(at + version->vd_aux))->vda_name;
        version = version->vd_next ? (const void *)(at + version->vd_next) : NULL;
    }
    for (const Elf64_Verneed *file = module->needed_versions; file;) {
        const Elf64_Vernaux *version = (const void *)((const char *)file + file->vn_aux);
        for (unsigned i = 0; i < file->vn_cnt; i++) {
            if ((version->vna_other & ~VERSION_HIDDEN) == index)
                return module->strings + version->vna_name;
            version = (const void *)((const char *)version + version->vna_next);
        }
        file = file->vn_next ? (const void *)((const char *)file + file->vn_next) : NULL;
    }
    return NULL;
}

struct query {
    const char *name, *version;
    uint32_t hash;
};

static bool symbol_matches(const struct op_trace_module *module, uint32_t index,
                           const struct query *query)
{
    const Elf64_Sym *symbol = &module->symbols[index];
    if (!symbol->st_value || ELF64_ST_BIND(symbol->st_info) == STB_LOCAL ||
        !op_same(module->strings + symbol->st_name, query->name))
        return false;
    const char *version = query->version ? version_of(module, symbol) : NULL;
    return !version || op_same(version, query->version);
}

static const Elf64_Sym *find_by_gnu_hash(const struct op_trace_module *module,
                                         const struct query *query)
{
    const uint32_t *table = module->gnu_hash;
    uint32_t bucket_count = table[0], first_symbol = table[1], filter_words = table[2];
    const uint64_t *filter = (const void *)(table + 4);
    if (!bucket_count || !(filter[query->hash / 64 & (filter_words - 1)] >> query->hash % 64 & 1))
        return NULL;
    const uint32_t *buckets = (const void *)(filter + filter_words);
    for (uint32_t index = buckets[query->hash % bucket_count]; index;) {
        uint32_t hash = buckets[bucket_count + index - first_symbol];
        if ((hash | 1) == (query->hash | 1) && symbol_matches(module, index, query))
            return &module->symbols[index];
        index = hash & 1 ? 0 : index + 1;
    }
    return NULL;
}

static const Elf64_Sym *find(const struct op_trace_module *module, const struct query *query)
{
    if (module->gnu_hash)
        return find_by_gnu_hash(module, query);
    const uint32_t *table = module->sysv_hash;
    if (!table || !table[0])
        return NULL;
    uint32_t hash = 0;
    for (const char *next = query->name; *next; next++) {
        hash = (hash << 4) + (uint8_t)*next;
        hash = (hash ^ (hash >> 24 & 0xf0)) & 0x0fffffff;
    }
    for (uint32_t index = table[2 + hash % table[0]]; index; index = table[2 + table[0] + index]) {
        if (symbol_matches(module, index, query))
            return &module->symbols[index];
    }
    return NULL;
}

uintptr_t op_module_export(const struct op_trace_module *module, const char *name)
{
    const Elf64_Sym *symbol = find(module, &(struct query){name, NULL, op_name_hash(name)});
    return symbol && symbol->st_shndx != SHN_UNDEF ? module->layout.bias + symbol->st_value : 0;
}

static bool needs(const struct op_trace_module *module, const struct op_trace_module *library)
{
    for (const Elf64_Dyn *entry = module->map->l_ld; entry->d_tag != DT_NULL; entry++) {
        if (entry->d_tag != DT_NEEDED)
            continue;
        const char *name = op_base_name(module->strings + entry->d_un.d_val);
        if (op_same(name, library->name) || op_same(name, library->soname))
            return true;
    }
    return false;
}

/* Ranks a library as the loader's search does, except for RTLD_GLOBAL, which we cannot see. */
static uint64_t search_rank(const struct op_trace_module *module,
                            const struct op_trace_module *library)
{
    uint64_t group = library->is_initial ? 0 : library == module ? 1 : 3 - needs(module, library);
    return group << 32 | library->serial;
}

struct op_definition op_module_resolve(const struct op_trace_module *module,
                                       const Elf64_Sym *symbol)
{
    const char *name = module->strings + symbol->st_name;
    struct query query = {name, version_of(module, symbol), op_name_hash(name)};
    struct op_definition best = {0};
    for (const struct op_trace_module *library = NULL; (library = op_module_next(library));) {
        if (library->is_vdso || library->name_space != module->name_space)
            continue;
        const Elf64_Sym *found = find(library, &query);
        if (found && found->st_shndx == SHN_UNDEF) {
            best.is_program_plt = true;
        } else if (found && (!best.module ||
                             search_rank(module, library) < search_rank(module, best.module))) {
            bool is_ifunc = ELF64_ST_TYPE(found->st_info) == STT_GNU_IFUNC;
            best.module = library;
            best.serial = library->serial;
            best.address = is_ifunc ? 0 : library->layout.bias + found->st_value;
            if (library->is_initial)
                break;
        }
    }
    return best;
}

bool op_module_binding(const struct op_trace_module *module, const Elf64_Sym *symbol,
                       uintptr_t target, struct op_definition *definition)
{
    if (!definition->module || definition->module->serial != definition->serial)
        *definition = op_module_resolve(module, symbol);

    const struct op_trace_module *owner = op_module_at(target);
    if (!owner)
        return true;
    /* An unbound slot points back into its own module's PLT. */
    if (owner == module &&
        (symbol->st_shndx == SHN_UNDEF || target != module->layout.bias + symbol->st_value))
        return definition->module == module;
    /* libc's IFUNCs hand out parts of the vDSO. */
    if (!owner->is_vdso)
        *definition = (struct op_definition){.module = owner, .address = target};
    return true;
}
