# "make fuzz" configures a second build in fuzz/, with clang, and builds this program there.
EXTRA_PROGRAMS += tests/fuzzer
tests_fuzzer_LDADD = $(ENDPOINT_LIBS) $(QUERY_LIBS) $(COLLECTOR_LIBS) $(SDT_LIBS) $(VMPROF_LIBS) \
	$(CLI_LIBS) $(ZSTD_LIBS)
tests_fuzzer_LDFLAGS = $(AM_LDFLAGS) -fsanitize=fuzzer \
	-Wl,--wrap=op_frame_pack,--wrap=op_notice,--wrap=op_folders_find,--wrap=op_bpf_function_lengths \
	-Wl,--wrap=op_loader_client_open,--wrap=op_loader_client_ask,--wrap=op_loader_client_parse
tests_fuzzer_SOURCES = \
	tests/fuzz/fuzz.c tests/fuzz/fuzz.h tests/fuzz/collector.c \
	tests/fuzz/derived.c tests/unit/random_session.c tests/unit/random_session.h \
	tests/fuzz/image.c tests/fuzz/import.c tests/fuzz/jit.c tests/fuzz/kernel.c \
	tests/fuzz/optrace.c tests/fuzz/session.c tests/fuzz/text.c tests/fuzz/unwind.c \
	tests/fuzz/requests.c tests/fuzz/runtime.c $(SAVED_PROCESS_FILES) \
	client/optrace/analysis.c client/optrace/code_range.c \
	tools/opcontrol/settings.c tools/opcontrol/sibling.c \
	tools/opimport/memory_map.c tools/opimport/perf_file.c tools/opimport/perf_samples.c \
	tools/optrace/summary.c
EXTRA_DIST += tests/fuzz/run tests/fuzz/seeds.py tests/fuzz/program.c

FUZZ_SECONDS = 60
.PHONY: fuzz clean-fuzz
fuzz: all
	$(srcdir)/scripts/install-packages $(srcdir)/tests/fuzz
	$(srcdir)/tests/fuzz/run . $(FUZZ_SECONDS) $(FUZZ)

clean-local: clean-fuzz
clean-fuzz:
	rm -rf fuzz

# The unit tests that fail one allocation at a time.
ALLOCATION_FILES = tests/unit/allocation.c tests/unit/allocation.h
ALLOCATION_LINK_FLAGS = $(AM_LDFLAGS) \
	-Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=aligned_alloc,--wrap=free \
	-Wl,--wrap=strdup,--wrap=strndup,--wrap=asprintf,--wrap=realpath,--wrap=fdopendir \
	-Wl,--wrap=ZSTD_createCCtx,--wrap=ZSTD_createDCtx
check_PROGRAMS += tests/unit/libutil/allocation_util_test tests/unit/libsession/allocation_session_test \
	tests/unit/libimage/allocation_image_test

tests_unit_libutil_allocation_util_test_SOURCES = tests/unit/libutil/allocation_util_test.c $(ALLOCATION_FILES)
tests_unit_libutil_allocation_util_test_LDADD = $(KERNEL_LIBS) $(ZSTD_LIBS) $(CMOCKA_LIBS)
tests_unit_libutil_allocation_util_test_LDFLAGS = $(ALLOCATION_LINK_FLAGS)

tests_unit_libsession_allocation_session_test_SOURCES = tests/unit/libsession/allocation_session_test.c $(ALLOCATION_FILES)
tests_unit_libsession_allocation_session_test_LDADD = $(COLLECTOR_LIBS) $(CMOCKA_LIBS)
tests_unit_libsession_allocation_session_test_LDFLAGS = $(ALLOCATION_LINK_FLAGS)

# The shared libraries come as source, for the linker to see their calls. It reads its own DWARF.
tests_unit_libimage_allocation_image_test_SOURCES = tests/unit/libimage/allocation_image_test.c $(ALLOCATION_FILES) \
	client/opagent/opagent.c client/opagent/dump_writer.c client/opresolve/resolver.c
tests_unit_libimage_allocation_image_test_CFLAGS = $(AM_CFLAGS) -g
tests_unit_libimage_allocation_image_test_LDADD = $(COLLECTOR_LIBS) $(SDT_LIBS) $(VMPROF_LIBS) $(CMOCKA_LIBS)
tests_unit_libimage_allocation_image_test_LDFLAGS = $(ALLOCATION_LINK_FLAGS)
