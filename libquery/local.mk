noinst_LTLIBRARIES += libquery/libquery.la
QUERY_LIBS = libquery/libquery.la $(CONTROL_LIBS) $(SESSION_LIBS) $(RUNTIME_LIBS)
libquery_libquery_la_SOURCES = \
	libquery/binaries.c libquery/binaries.h \
	libquery/filter.c libquery/filter.h \
	libquery/folders.c libquery/folders.h \
	libquery/graph.c libquery/graph.h \
	libquery/groups.c libquery/groups.h \
	libquery/inlined.c libquery/inlined.h \
	libquery/live_heap.c libquery/live_heap.h \
	libquery/naming.c libquery/naming.h \
	libquery/notices.c libquery/notices.h \
	libquery/query.c libquery/query.h \
	libquery/reading.c libquery/reading.h \
	libquery/recorded.c libquery/recorded.h \
	libquery/rows.c libquery/rows.h \
	libquery/selection.c libquery/selection.h \
	libquery/series.c libquery/series.h \
	libquery/spec.c libquery/spec.h \
	libquery/stack_filter.c libquery/stack_filter.h \
	libquery/store.h \
	libquery/timeline.c libquery/timeline.h \
	libquery/times.c libquery/times.h \
	libquery/tree.c libquery/tree.h \
	libquery/wall.c libquery/wall.h

# Exact sessions, for the tests of everything that reads one.
noinst_PROGRAMS += tests/make-session
tests_make_session_SOURCES = tests/workloads/report/make_session.c
tests_make_session_LDADD = $(SESSION_LIBS) $(CLI_LIBS)

check_PROGRAMS += tests/make-day
tests_make_day_SOURCES = tests/workloads/report/make_day.c
tests_make_day_LDADD = $(SESSION_LIBS) $(CLI_LIBS)
check_PROGRAMS += tests/repeat-profile
tests_repeat_profile_SOURCES = tests/workloads/report/repeat_profile.c
tests_repeat_profile_LDADD = $(SESSION_LIBS) $(CLI_LIBS) $(ZSTD_LIBS) $(XXHASH_LIBS)

check_PROGRAMS += tests/unit/libquery/query_test
tests_unit_libquery_query_test_SOURCES = tests/unit/libquery/query_test.c
tests_unit_libquery_query_test_LDADD = $(EXPORT_LIBS) $(CMOCKA_LIBS)

check_PROGRAMS += tests/unit/libquery/fast_path_test
tests_unit_libquery_fast_path_test_SOURCES = tests/unit/libquery/fast_path_test.c \
	tests/unit/random_session.c tests/unit/random_session.h
tests_unit_libquery_fast_path_test_LDADD = $(FRONTEND_LIBS) $(CMOCKA_LIBS)
