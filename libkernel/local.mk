noinst_LTLIBRARIES += libkernel/libkernel.la
KERNEL_LIBS = libkernel/libkernel.la $(PROC_LIBS)
libkernel_libkernel_la_LIBADD = -ldl
libkernel_libkernel_la_SOURCES = \
	libkernel/perf/abi.h \
	libkernel/symbols/bpf.c libkernel/symbols/bpf.h \
	libkernel/perf/cgroup_paths.c libkernel/perf/cgroup_paths.h \
	libkernel/perf/attach.c libkernel/perf/attach.h \
	libkernel/perf/coverage.c libkernel/perf/coverage.h \
	libkernel/perf/cpus.c libkernel/perf/cpus.h \
	libkernel/perf/decode.c libkernel/perf/decode.h \
	libkernel/perf/event_list.c libkernel/perf/event_list.h \
	libkernel/perf/event_names.c libkernel/perf/event_names.h \
	libkernel/perf/event_plan.c libkernel/perf/event_plan.h \
	libkernel/symbols/kallsyms.c libkernel/symbols/kallsyms.h \
	libkernel/perf/support.c libkernel/perf/support.h \
	libkernel/symbols/modules.c libkernel/symbols/modules.h \
	libkernel/perf/native_events.c libkernel/perf/native_events.h \
	libkernel/perf/heap_events.c libkernel/perf/heap_events.h \
	libkernel/perf/options.h libkernel/perf/record.h \
	libkernel/perf/own_hits.c libkernel/perf/own_hits.h \
	libkernel/perf/tracepoints.c libkernel/perf/tracepoints.h \
	libkernel/perf/ring.c libkernel/perf/ring.h \
	libkernel/perf/sampler.c libkernel/perf/sampler.h \
	libkernel/perf/fork_races.c libkernel/perf/fork_races.h \
	libkernel/perf/stream_layout.c libkernel/perf/stream_layout.h \
	libkernel/perf/streams.c libkernel/perf/streams.h \
	libkernel/perf/merge.c libkernel/perf/merge.h \
	libkernel/perf/held_wait.c libkernel/perf/held_wait.h \
	libkernel/perf/sweeper.c libkernel/perf/sweeper.h \
	libkernel/perf/switches.c libkernel/perf/switches.h \
	libkernel/perf/wait_source.c libkernel/perf/wait_source.h \
	libkernel/uevent.c libkernel/uevent.h

EXTRA_DIST += tests/unit/kernel_root.h
check_PROGRAMS += tests/unit/libkernel/event_list_test tests/unit/libkernel/sampler_test \
	tests/unit/libkernel/merge_test tests/unit/libkernel/coverage_test
check_PROGRAMS += tests/unit/libkernel/waits_test
tests_unit_libkernel_waits_test_LDADD = $(KERNEL_LIBS) $(CMOCKA_LIBS)
tests_unit_libkernel_coverage_test_LDADD = $(KERNEL_LIBS) $(CMOCKA_LIBS)
tests_unit_libkernel_event_list_test_LDADD = $(KERNEL_LIBS) $(CMOCKA_LIBS)
tests_unit_libkernel_sampler_test_LDADD = $(KERNEL_LIBS) $(CMOCKA_LIBS)
tests_unit_libkernel_merge_test_LDADD = $(KERNEL_LIBS) $(CMOCKA_LIBS)
