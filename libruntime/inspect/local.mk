libruntime_libruntime_la_LIBADD = $(XXHASH_LIBS)
libruntime_libruntime_la_SOURCES += \
	libruntime/inspect/description.c libruntime/inspect/description.h \
	libruntime/inspect/inspector.c libruntime/inspect/inspector.h \
	libruntime/inspect/memory.c libruntime/inspect/memory.h \
	libruntime/inspect/stepper.h \
	libruntime/inspect/walk_record.h \
	libruntime/inspect/walker.c libruntime/inspect/walker.h \
	libruntime/inspectors.c libruntime/inspectors.h

SAVED_PROCESS_FILES = tests/unit/saved_process.c tests/unit/saved_process.h
check_PROGRAMS += tests/unit/libruntime/save_process
tests_unit_libruntime_save_process_SOURCES = tests/unit/libruntime/save_process.c \
	sandbox/inspect_service.c $(SAVED_PROCESS_FILES)
tests_unit_libruntime_save_process_LDADD = $(RUNTIME_LIBS)
