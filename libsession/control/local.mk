noinst_LTLIBRARIES += libsession/control/libcontrol.la
CONTROL_LIBS = libsession/control/libcontrol.la $(UTIL_LIBS)
libsession_control_libcontrol_la_LIBADD = $(JANSSON_LIBS)
libsession_control_libcontrol_la_SOURCES = \
	libsession/control/client.c libsession/control/client.h \
	libsession/control/command.c libsession/control/command.h \
	libsession/control/directory.c libsession/control/directory.h \
	libsession/control/entry.c libsession/control/entry.h \
	libsession/control/layout.h \
	libsession/control/lock.c libsession/control/lock.h \
	libsession/control/log_file.c libsession/control/log_file.h \
	libsession/control/runtime_list.c libsession/control/runtime_list.h \
	libsession/control/status.c libsession/control/status.h

check_PROGRAMS += tests/unit/libsession/command_test
tests_unit_libsession_command_test_LDADD = $(CONTROL_LIBS) $(CMOCKA_LIBS)
