private_PROGRAMS += lib/oprofiled-loader
lib_oprofiled_loader_SOURCES = \
	sandbox/main.c sandbox/protocol.h \
	sandbox/parse_service.c sandbox/parse_service.h \
	sandbox/sandbox.c sandbox/sandbox.h
lib_oprofiled_loader_LDFLAGS = $(AM_LDFLAGS) -Wl,--as-needed
lib_oprofiled_loader_LDADD = $(COLLECTOR_LIBS) $(CAP_LIBS)
