bin_PROGRAMS += bin/opannotate
bin_opannotate_LDADD = $(FRONTEND_LIBS) $(CAPSTONE_LIBS) $(IBERTY_LIBS)
bin_opannotate_SOURCES = \
	tools/opannotate/main.c tools/opannotate/annotation.h \
	tools/opannotate/code.c tools/opannotate/code.h \
	tools/opannotate/disassembler.c tools/opannotate/disassembler.h \
	tools/opannotate/listing.c tools/opannotate/listing.h \
	tools/opannotate/notices.c \
	tools/opannotate/options.c tools/opannotate/options.h \
	tools/opannotate/output_tree.c tools/opannotate/output_tree.h \
	tools/opannotate/source_search.c tools/opannotate/source_search.h \
	tools/opannotate/annotation.c \
	tools/opannotate/view_json.c \
	tools/opannotate/view_text.c
