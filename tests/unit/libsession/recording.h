/* A segment that a test writes, with one program in it. */
#ifndef TESTS_UNIT_LIBSESSION_RECORDING_H
#define TESTS_UNIT_LIBSESSION_RECORDING_H

#include "tests/unit/scratch_profile.h"

#include "libsession/write/encoder.h"
#include "libsession/write/segment.h"
#include "libutil/clock.h"

enum {
    FUNCTIONS = 40,
    THREADS = 3,
    CPUS = 20,
    CODE = 0x400000,
    JIT = 0x900000,
    JIT_SIZE = 64
};
#define WALL (1700000000 * OP_SECOND)

static const struct op_event_info events[] = {{"cpu-clock", "", "nanoseconds", 1000, 0, 0},
                                              {"cycles", "", "cycles", 0, 99, 0}};
static const struct op_run_info run = {"host", "boot", "6.1",  "x86_64", "model", 1000,
                                       true,   false,  events, 2,        NULL,    0};
static const struct op_process_key process_key = {42, 5};

struct recording {
    struct op_encoder *encoder;
    struct op_segment *segment;
    uint32_t code, jit, threads[THREADS];
};

static inline void write_frames(struct recording *recording, struct op_buffer *frames)
{
    assert_int_equal(op_segment_append(recording->segment, frames, NULL), 0);
    op_buffer_free(frames);
}

static inline void end_slice(struct recording *recording, uint64_t second)
{
    struct op_buffer frames = {0};
    assert_int_equal(op_encoder_end_slice(recording->encoder, second * OP_SECOND,
                                          (second + 1) * OP_SECOND, &frames),
                     0);
    write_frames(recording, &frames);
}

/* A program with the functions f0, f1... of 16 bytes each, and some anonymous memory. */
static inline struct recording begin(const struct scratch_profile *scratch)
{
    struct recording recording = {.encoder = op_encoder_create(&run, WALL)};
    struct op_encoder *encoder = recording.encoder;
    assert_int_equal(op_segment_create(scratch->folder, &recording.segment, NULL), 0);
    uint32_t process = op_encoder_process(
        encoder, &(struct op_process_def){.key = process_key, .app = "/bin/app"});
    for (uint32_t i = 0; i < THREADS; i++)
        recording.threads[i] = op_encoder_thread(encoder, process, 42 + i, "app", "/");
    uint32_t image = op_encoder_image(encoder, OP_IMAGE_FILE, "/bin/app");
    recording.code = op_encoder_mapping(encoder, image, CODE, CODE + 0x1000, 0x1000);
    recording.jit = op_encoder_mapping(encoder, op_encoder_image(encoder, OP_IMAGE_ANON, "anon"),
                                       JIT, JIT + 0x1000, 0);
    end_slice(&recording, 0);

    struct op_buffer names = {0}, frames = {0};
    op_names_image(&names, image,
                   &(struct op_image_facts){"abcd", 1, 2,
                                            &(struct op_image_segment){0x1000, 0x1000, 0x7000}, 1});
    for (uint64_t i = 0; i < FUNCTIONS; i++) {
        char name[8];
        snprintf(name, sizeof name, "f%u", (unsigned)i);
        op_names_symbol(
            &names, image,
            &(struct op_symbol_def){
                .offset = 0x1000 + 16 * i, .size = 16, .entry = 0x1000 + 16 * i, .name = name});
    }
    assert_int_equal(op_names_frame(&names, &frames), 0);
    op_buffer_free(&names);
    write_frames(&recording, &frames);
    return recording;
}

static inline void finish(struct recording *recording)
{
    assert_int_equal(op_segment_close(recording->segment, NULL), 0);
    op_encoder_destroy(recording->encoder);
}

static inline uint32_t push(struct recording *recording, uint32_t caller, uint64_t address)
{
    bool is_new;
    return op_encoder_stack(recording->encoder, caller,
                            address >= JIT ? recording->jit : recording->code, address, &is_new);
}

static inline void sample(struct recording *recording, uint64_t address, uint64_t time)
{
    struct op_encoder_sample one = {
        .thread = recording->threads[0], .stack = push(recording, 0, address), .time = time};
    assert_int_equal(op_encoder_sample(recording->encoder, &one), 0);
}

#endif
