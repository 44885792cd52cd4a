noinst_LTLIBRARIES += libruntime/libruntime.la
RUNTIME_LIBS = libruntime/libruntime.la $(UNWIND_LIBS)
libruntime_libruntime_la_SOURCES = \
	libruntime/jitdump/jitdump.c \
	libruntime/jitdump/jitdump_lines.c libruntime/jitdump/jitdump_lines.h \
	libruntime/parser.c libruntime/parser.h \
	libruntime/text_formats.c
