private_PROGRAMS += lib/oprofiled-loader
lib_oprofiled_loader_SOURCES = \
	sandbox/container_service.c sandbox/container_service.h \
	sandbox/file_service.c sandbox/file_service.h \
	sandbox/inspect_service.c sandbox/inspect_service.h \
	sandbox/main.c sandbox/protocol.h \
	sandbox/parse_service.c sandbox/parse_service.h \
	sandbox/sandbox.c sandbox/sandbox.h
lib_oprofiled_loader_LDADD = $(RUNTIME_LIBS) $(CAP_LIBS) $(JANSSON_LIBS)
