daemon_libcollector_la_SOURCES += \
	daemon/runtimes/descriptions.c daemon/runtimes/descriptions.h \
	daemon/runtimes/followed.h \
	daemon/runtimes/recogniser.c daemon/runtimes/recogniser.h \
	daemon/runtimes/reporting.c daemon/runtimes/reporting.h \
	daemon/runtimes/runtimes.c daemon/runtimes/runtimes.h
