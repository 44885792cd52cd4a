noinst_LTLIBRARIES += libruntime/vmprof/libvmprof.la
VMPROF_LIBS = libruntime/vmprof/libvmprof.la $(UTIL_LIBS)
libruntime_vmprof_libvmprof_la_LIBADD = $(ZLIB_LIBS)
libruntime_vmprof_libvmprof_la_SOURCES = \
	libruntime/vmprof/append.c libruntime/vmprof/append.h \
	libruntime/vmprof/reader.c libruntime/vmprof/reader.h
