daemon_libcollector_la_SOURCES += \
	daemon/helper/client.c daemon/helper/client.h \
	daemon/helper/loader.c daemon/helper/loader.h \
	daemon/helper/opener.c daemon/helper/opener.h
