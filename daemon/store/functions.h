/*
 * Gives the functions of language runtimes their numbers in the current segment. Functions with the
 * same name, file and first line get one number, so forks and restarts share their stacks.
 */
#ifndef DAEMON_STORE_FUNCTIONS_H
#define DAEMON_STORE_FUNCTIONS_H

#include "daemon/store/store.h"
#include "libruntime/inspectors.h"
#include "libutil/intern.h"

/* The image of compiled code, which all languages share. An interpreted function's image is its
 * enum op_language. */
#define OP_COMPILED_IMAGE OP_LANGUAGE_COUNT

/* All zeroes is an empty one. */
struct op_function_store {
    uint32_t segment;
    struct op_intern numbers;
    struct op_function_image {
        uint32_t image, mapping; /* ids in the segment, or 0 */
    } images[OP_COMPILED_IMAGE + 1];
    struct op_buffer key;
};

struct op_function_frame {
    struct op_source_function *function; /* its `stored` is ours to use */
    unsigned image;
    uint32_t line;
    uint32_t marks; /* of enum op_frame_mark */
};

/* Returns the frame as the encoder takes it. Its mapping is 0 if memory has run out. */
struct op_path_frame op_store_function(struct op_function_store *functions, struct op_store *store,
                                       const struct op_function_frame *frame);
void op_function_store_free(struct op_function_store *functions);

#endif
