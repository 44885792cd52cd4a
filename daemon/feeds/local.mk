noinst_LTLIBRARIES += daemon/feeds/libprobes.la
PROBES_LIBS = daemon/feeds/libprobes.la $(SDT_LIBS)
daemon_feeds_libprobes_la_SOURCES = daemon/feeds/probes.c daemon/feeds/probes.h \
	daemon/feeds/function_probes.c daemon/feeds/function_probes.h
