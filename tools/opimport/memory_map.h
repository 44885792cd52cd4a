/* Where a profiled process had its files, for profiles that do not say. Failures are fatal. */
#ifndef TOOLS_OPIMPORT_MEMORY_MAP_H
#define TOOLS_OPIMPORT_MEMORY_MAP_H

#include "libimage/dwarf/source.h"
#include "libruntime/vmprof/reader.h"

struct op_map_file {
    char *path, *build_id; /* the build id is NULL if unknown */
    uint64_t inode;        /* 0 if unknown */
    bool tried;
    struct op_elf *elf; /* NULL unless the file at the path is the one that was mapped */
    struct op_source *source;
    uint32_t stored_image; /* for the importer */
};

struct op_map_region {
    uint64_t start, end, offset;
    struct op_map_file *file; /* NULL for anonymous memory */
    uint32_t stored_mapping;  /* for the importer */
};

/* All zeroes is an empty map. */
struct op_memory_map {
    uint32_t pid; /* 0 if unknown */
    bool is_live;
    char *program;                          /* NULL if unknown */
    OP_ARRAY(struct op_map_region) regions; /* later ones win */
    OP_ARRAY(struct op_map_file *) files;
};

void op_memory_map_from_pid(struct op_memory_map *map, uint32_t pid);
/* In the form of /proc/PID/maps. `origin` names the text in messages. */
void op_memory_map_from_text(struct op_memory_map *map, const void *text, size_t size,
                             const char *origin);
/* Takes the map of the session's latest process whose files hold the most of these addresses. */
void op_memory_map_from_session(struct op_memory_map *map, const char *session,
                                const struct op_vmprof_ids *addresses);
void op_memory_map_free(struct op_memory_map *map);

/* Returns NULL for an unmapped address. It opens the region's file, or gives a notice, once. */
struct op_map_region *op_memory_map_find(struct op_memory_map *map, uint64_t address);
/* The link-time address, if the region's file is open. */
bool op_map_region_link_address(const struct op_map_region *region, uint64_t address,
                                uint64_t *link);

#endif
