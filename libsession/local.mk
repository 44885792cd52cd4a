noinst_LTLIBRARIES += libsession/libsession.la
SESSION_LIBS = libsession/libsession.la $(UTIL_LIBS)
libsession_libsession_la_LIBADD = $(ZSTD_LIBS) $(XXHASH_LIBS)
libsession_libsession_la_SOURCES = \
	libsession/read/catalog.c libsession/read/catalog.h \
	libsession/read/contents.c libsession/read/contents.h \
	libsession/read/definitions.c libsession/read/definitions.h \
	libsession/write/encoder.c libsession/write/encoder.h \
	libsession/format/frame.c libsession/format/frame.h \
	libsession/read/history.c libsession/read/history.h \
	libsession/read/reader.c libsession/read/profile.h \
	libsession/format/range_rule.c libsession/format/range_rule.h \
	libsession/read/frame_choice.c libsession/read/frame_choice.h \
	libsession/read/outline.c libsession/read/outline.h \
	libsession/write/names.c libsession/write/names.h libsession/format/summary.h \
	libsession/read/resolver.c libsession/read/resolver.h \
	libsession/read/samples.c libsession/read/samples.h \
	libsession/read/runs.c libsession/read/runs.h \
	libsession/write/segment.c libsession/write/segment.h \
	libsession/write/slice.c libsession/write/slice.h \
	libsession/write/stack_table.c libsession/write/stack_table.h \
	libsession/read/decoder.c libsession/read/decoder.h \
	libsession/read/derived_file.c libsession/read/derived_file.h \
	libsession/read/digest_reader.c libsession/read/digest_reader.h \
	libsession/read/digest_writer.c libsession/read/digest_writer.h \
	libsession/read/footprint.c libsession/read/footprint.h \
	libsession/read/frame_file.c libsession/read/frame_file.h \
	libsession/read/pass.c libsession/read/pass.h \
	libsession/read/reach.c libsession/read/reach.h \
	libsession/read/segment_ranges.c libsession/read/segment_ranges.h \
	libsession/read/spans.c libsession/read/spans.h \
	libsession/read/stored_range.c libsession/read/stored_range.h \
	libsession/read/summarize.c libsession/read/summarize.h \
	libsession/read/summary_file.c libsession/read/summary_file.h \
	libsession/read/workers.c libsession/read/workers.h \
	libsession/read/dictionary_reader.c libsession/read/dictionary_writer.c \
	libsession/read/dictionary.h libsession/read/sink.h \
	libsession/read/symbols.c libsession/read/symbols.h \
	libsession/format/thinned.h \
	libsession/write/retention.c libsession/write/retention.h \
	libsession/thin/batch.c libsession/thin/batch.h \
	libsession/thin/changes.c libsession/thin/changes.h \
	libsession/thin/joined.c libsession/thin/joined.h \
	libsession/thin/minute.c libsession/thin/minute.h \
	libsession/thin/source.c libsession/thin/source.h \
	libsession/thin/thin.c libsession/thin/thin.h \
	libsession/format/heap.h libsession/format/model.h libsession/format/shortfall.c libsession/format/shortfall.h

check_PROGRAMS += tests/unit/libsession/session_test
tests_unit_libsession_session_test_LDADD = $(SESSION_LIBS) $(CMOCKA_LIBS)
check_PROGRAMS += tests/unit/libsession/format_test
tests_unit_libsession_format_test_LDADD = $(SESSION_LIBS) $(CMOCKA_LIBS)
check_PROGRAMS += tests/unit/libsession/stack_table_test
tests_unit_libsession_stack_table_test_LDADD = $(SESSION_LIBS) $(CMOCKA_LIBS)
check_PROGRAMS += tests/unit/libsession/thin_test
tests_unit_libsession_thin_test_LDADD = $(CONTROL_LIBS) $(SESSION_LIBS) $(CMOCKA_LIBS)
tests_unit_libsession_thin_test_LDFLAGS = $(AM_LDFLAGS) \
	-Wl,--wrap=write,--wrap=fsync,--wrap=renameat,--wrap=unlinkat
noinst_PROGRAMS += tests/thin-profile
tests_thin_profile_SOURCES = tests/workloads/report/thin_profile.c
tests_thin_profile_LDADD = $(SESSION_LIBS) $(CLI_LIBS)
EXTRA_DIST += tests/unit/scratch_profile.h tests/unit/libsession/recording.h
