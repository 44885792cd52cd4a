noinst_LTLIBRARIES += libutil/libutil.la
UTIL_LIBS = libutil/libutil.la
libutil_libutil_la_LIBADD = $(XXHASH_LIBS)
libutil_libutil_la_SOURCES = \
	libutil/array.c libutil/array.h \
	libutil/buffer.c libutil/buffer.h \
	libutil/clock.h \
	libutil/container.c libutil/container.h \
	libutil/cursor.h \
	libutil/error.c libutil/error.h \
	libutil/id_index.c libutil/id_index.h \
	libutil/intern.c libutil/intern.h \
	libutil/io.c libutil/io.h \
	libutil/java_name.c libutil/java_name.h \
	libutil/line_reader.c libutil/line_reader.h \
	libutil/log.c libutil/log.h \
	libutil/nearest.c libutil/nearest.h \
	libutil/old_libc.h libutil/prefetch.h \
	libutil/pool.c libutil/pool.h \
	libutil/private_file.c libutil/private_file.h \
	libutil/queue.c libutil/queue.h \
	libutil/quota.c libutil/quota.h \
	libutil/range_map.c libutil/range_map.h \
	libutil/range_op.c libutil/range_op.h \
	libutil/sort.c libutil/sort.h \
	libutil/table.c libutil/table.h \
	libutil/text.c libutil/text.h \
	libutil/x86_instruction.c libutil/x86_instruction.h

check_PROGRAMS += tests/unit/libutil/range_map_test tests/unit/libutil/util_test
check_PROGRAMS += tests/unit/libutil/pool_test
tests_unit_libutil_pool_test_LDADD = $(UTIL_LIBS) $(CMOCKA_LIBS)
tests_unit_libutil_range_map_test_LDADD = $(UTIL_LIBS) $(CMOCKA_LIBS)
tests_unit_libutil_util_test_LDADD = $(UTIL_LIBS) $(CMOCKA_LIBS)
