noinst_LTLIBRARIES += daemon/main/librecorder.la
RECORDER_LIBS = daemon/main/librecorder.la $(PROBES_LIBS) $(COLLECTOR_LIBS) $(CLI_LIBS)
daemon_main_librecorder_la_LIBADD = $(CAP_LIBS)
daemon_main_librecorder_la_SOURCES = \
	daemon/main/directory_watch.c daemon/main/directory_watch.h \
	daemon/main/flags.c daemon/main/flags.h \
	daemon/main/journal.c daemon/main/journal.h \
	daemon/main/parts.h daemon/main/privileges.c daemon/main/privileges.h \
	daemon/main/recorder.c daemon/main/recorder.h \
	daemon/main/supervisor.c daemon/main/supervisor.h

bin_PROGRAMS += bin/oprofiled bin/operf
bin_oprofiled_LDADD = $(RECORDER_LIBS)
bin_oprofiled_SOURCES = daemon/main/oprofiled.c daemon/main/detach.c daemon/main/detach.h
bin_operf_LDADD = $(RECORDER_LIBS)
bin_operf_SOURCES = daemon/main/operf.c
