# opreport's views for pprof, the browser and the terminal.
bin_opreport_LDADD += $(PROTOBUF_C_LIBS) $(ZLIB_LIBS) $(NCURSES_LIBS)
bin_opreport_SOURCES += \
	tools/opreport/visual.h \
	tools/opreport/live.h \
	tools/opreport/live_page.c \
	tools/opreport/live_screen.c \
	tools/opreport/live_snapshot.c \
	libexport/html.c \
	tools/opreport/view_live.c \
	libexport/pprof.c

pprof_generated = libexport/pprof.pb-c.c libexport/pprof.pb-c.h
nodist_bin_opreport_SOURCES = $(pprof_generated)
CLEANFILES += $(pprof_generated)
EXTRA_DIST += libexport/pprof.proto

libexport/%.pb-c.c libexport/%.pb-c.h: libexport/%.proto
	$(AM_V_GEN)$(PROTOC_C) --proto_path=$(srcdir) --c_out=. $(srcdir)/libexport/$*.proto
libexport/pprof.$(OBJEXT): libexport/pprof.pb-c.h

# The HTML report's page becomes the bytes of a C array. The scripts share one scope, in this order.
page_scripts = $(addprefix libexport/page/,profile.js drawing.js flame.js timeline.js tables.js page.js)
EXTRA_DIST += libexport/page
CLEANFILES += libexport/page.inc

libexport/page.inc: libexport/page/page.html libexport/page/page.css $(page_scripts)
	$(AM_V_GEN)$(MKDIR_P) $(@D) && { cat $< && echo '<style>' && cat $(filter %.css,$^) && \
		echo '</style><script>"use strict";' && cat $(filter %.js,$^) && echo '</script>'; } | \
		od -An -v -tu1 | $(SED) 's/[0-9][0-9]*/&,/g' >$@
libexport/html.$(OBJEXT): libexport/page.inc
