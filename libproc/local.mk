noinst_LTLIBRARIES += libproc/libproc.la
PROC_LIBS = libproc/libproc.la $(UTIL_LIBS)
libproc_libproc_la_SOURCES = \
	libproc/cgroup.c libproc/cgroup.h \
	libproc/id_list.c libproc/id_list.h \
	libproc/launch.c libproc/launch.h \
	libproc/lines.c libproc/lines.h \
	libproc/mapped_file.c libproc/mapped_file.h \
	libproc/mapping.c libproc/mapping.h \
	libproc/moved_text.c libproc/moved_text.h \
	libproc/proc.c libproc/proc.h \
	libproc/user_file.c libproc/user_file.h

check_PROGRAMS += tests/unit/libproc/proc_test
tests_unit_libproc_proc_test_LDADD = $(KERNEL_LIBS) $(CMOCKA_LIBS)
