noinst_LTLIBRARIES += libexport/libexport.la
EXPORT_LIBS = libexport/libexport.la $(QUERY_LIBS)
libexport_libexport_la_LIBADD = $(JANSSON_LIBS) $(PROTOBUF_C_LIBS) $(ZLIB_LIBS)
libexport_libexport_la_SOURCES = \
	libexport/callgraph.c \
	libexport/export.c libexport/export.h \
	libexport/folded.c \
	libexport/html.c libexport/html.h \
	libexport/images.c \
	libexport/jsonl.c \
	libexport/layout.c libexport/layout.h \
	libexport/line.c libexport/line.h \
	libexport/measures.c libexport/measures.h \
	libexport/page_block.c libexport/page_block.h \
	libexport/pprof.c libexport/pprof.h \
	libexport/pprof_scrape.c libexport/pprof_scrape.h \
	libexport/records.c \
	libexport/report.c libexport/report.h \
	libexport/steps.c \
	libexport/text.c libexport/text.h \
	libexport/views.h \
	libexport/xml.c

pprof_generated = libexport/pprof.pb-c.c libexport/pprof.pb-c.h
nodist_libexport_libexport_la_SOURCES = $(pprof_generated)
CLEANFILES += $(pprof_generated)
EXTRA_DIST += libexport/pprof.proto

libexport/%.pb-c.c libexport/%.pb-c.h: libexport/%.proto
	$(AM_V_GEN)$(PROTOC_C) --proto_path=$(srcdir) --c_out=. $(srcdir)/libexport/$*.proto
libexport/pprof.lo: libexport/pprof.pb-c.h

# The page becomes the bytes of a C array. The scripts share one scope, in this order.
page_scripts = $(addprefix libexport/page/,format.js drawing.js profile.js boxes.js search.js address.js \
	chart.js timeline.js flame.js tables.js details.js file.js server.js toolbar.js header.js page.js)
EXTRA_DIST += libexport/page
page_generated = $(addprefix libexport/,page_style.css page_script.js page.inc page_sums.inc)
CLEANFILES += $(page_generated)

libexport/page_style.css: libexport/page/page.css
	$(AM_V_GEN)$(MKDIR_P) $(@D) && cat $< >$@
libexport/page_script.js: $(page_scripts)
	$(AM_V_GEN)$(MKDIR_P) $(@D) && { echo '"use strict";' && cat $^; } >$@
libexport/page.inc: libexport/page/page.html libexport/page_style.css libexport/page_script.js
	$(AM_V_GEN){ cat $< && printf '<style>' && cat $(filter %.css,$^) && \
		printf '</style><script>' && cat $(filter %.js,$^) && echo '</script>'; } | \
		od -An -v -tu1 | $(SED) 's/[0-9][0-9]*/&,/g' >$@
libexport/page_sums.inc: libexport/page_style.css libexport/page_script.js
	$(AM_V_GEN)sha256sum $^ | $(SED) 's/ .*//; s/../0x&,/g; s/.*/{&},/' >$@
libexport/html.lo: libexport/page.inc libexport/page_sums.inc
