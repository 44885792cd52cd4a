noinst_LTLIBRARIES += libruntime/libruntime.la
RUNTIME_LIBS = libruntime/libruntime.la $(UNWIND_LIBS)
libruntime_libruntime_la_SOURCES = \
	libruntime/common/line_parser.c libruntime/common/line_parser.h \
	libruntime/common/parser.c libruntime/common/parser.h \
	libruntime/common/runtime.h \
	libruntime/java/java.c libruntime/java/java.h \
	libruntime/jitdump/jitdump.c libruntime/jitdump/jitdump.h \
	libruntime/jitdump/jitdump_lines.c libruntime/jitdump/jitdump_lines.h \
	libruntime/js/js.c libruntime/js/js.h \
	libruntime/js/script_paths.c libruntime/js/script_paths.h \
	libruntime/perf_map/perf_map.c libruntime/perf_map/perf_map.h \
	libruntime/pypy/pypy.c libruntime/pypy/pypy.h \
	libruntime/python/python.c libruntime/python/python.h \
	libruntime/runtimes.c libruntime/runtimes.h

check_PROGRAMS += tests/unit/libruntime/jit_parser_test
tests_unit_libruntime_jit_parser_test_LDADD = $(RUNTIME_LIBS) $(CMOCKA_LIBS)
