libruntime_libruntime_la_SOURCES += \
	libruntime/python/inspector.c libruntime/python/inspector.h \
	libruntime/python/layout.h \
	libruntime/python/lines.c libruntime/python/lines.h \
	libruntime/python/versions.c libruntime/python/versions.h \
	libruntime/python/walker.h
