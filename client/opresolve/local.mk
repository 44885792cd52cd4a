# It is made of libimage, so unlike the other clients it has the sanitizer if the build does.
lib_LTLIBRARIES += lib/libopresolve.la
include_HEADERS += client/opresolve/opresolve.h
pkgconfig_DATA += client/opresolve/opresolve.pc
dist_pkgdata_DATA += client/opresolve/example_vm.c
CLEANFILES += client/opresolve/opresolve.pc
EXTRA_DIST += client/opresolve/opresolve.map client/opresolve/opresolve.pc.in

lib_libopresolve_la_SOURCES = \
	client/opresolve/resolver.c client/opresolve/resolver.h \
	client/opresolve/vmprof.c
# Not VMPROF_LIBS: a shared library takes archives whole, so libutil may be named only once.
lib_libopresolve_la_LIBADD = libruntime/vmprof/libvmprof.la $(IMAGE_LIBS)
lib_libopresolve_la_LDFLAGS = $(AM_LDFLAGS) -version-info 1:0:0 -no-undefined \
	-Wl,--version-script=$(srcdir)/client/opresolve/opresolve.map
EXTRA_lib_libopresolve_la_DEPENDENCIES = client/opresolve/opresolve.map
