bin_PROGRAMS += bin/opimport
bin_opimport_LDADD = $(COLLECTOR_LIBS) $(VMPROF_LIBS) $(IMAGE_LIBS) $(CLI_LIBS) $(ZSTD_LIBS) \
	$(ZLIB_LIBS)
bin_opimport_SOURCES = \
	tools/opimport/main.c \
	tools/opimport/memory_map.c tools/opimport/memory_map.h \
	tools/opimport/perf.c tools/opimport/perf.h \
	tools/opimport/perf_events.c tools/opimport/perf_events.h \
	tools/opimport/perf_file.c tools/opimport/perf_file.h \
	tools/opimport/perf_kernel.c tools/opimport/perf_kernel.h \
	tools/opimport/perf_samples.c tools/opimport/perf_samples.h \
	tools/opimport/vmprof.c tools/opimport/vmprof.h

check_PROGRAMS += tests/unit/tools/perf_file_test
tests_unit_tools_perf_file_test_SOURCES = tests/unit/tools/perf_file_test.c tools/opimport/perf_file.c
tests_unit_tools_perf_file_test_LDADD = $(KERNEL_LIBS) $(ZSTD_LIBS) $(CMOCKA_LIBS)
tests_unit_tools_perf_file_test_LDFLAGS = $(AM_LDFLAGS) -Wl,--wrap=realloc
