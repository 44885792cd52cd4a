libruntime_libruntime_la_SOURCES += \
	libruntime/ruby/inspector.c libruntime/ruby/inspector.h \
	libruntime/ruby/layout.h \
	libruntime/ruby/lines.c libruntime/ruby/lines.h \
	libruntime/ruby/machine_code.c libruntime/ruby/machine_code.h \
	libruntime/ruby/walk_names.h libruntime/ruby/walker.h
