libkernel_libkernel_la_SOURCES += libkernel/bpf/frames.c libkernel/bpf/frames.h \
	libkernel/bpf/settings.h libkernel/perf/frame_output.c libkernel/perf/frame_output.h
libkernel_libkernel_la_LIBADD += $(BPF_LIBS)

if HAVE_BPF
# frames.c embeds this object.
CLEANFILES += libkernel/bpf/frames.bpf.o
libkernel/bpf/frames.lo: libkernel/bpf/frames.bpf.o
libkernel/bpf/frames.bpf.o: libkernel/bpf/frames.bpf.c libkernel/bpf/settings.h \
		$(wildcard $(srcdir)/libruntime/*/walk*.h $(srcdir)/libruntime/*/layout.h)
	$(AM_V_GEN)$(MKDIR_P) $(@D) && $(CLANG) $(BPF_TARGET_CFLAGS) -I$(srcdir) $(BPF_CFLAGS) \
		$(WARNING_CFLAGS) -Wno-missing-prototypes -fdebug-compilation-dir=. \
		-fdebug-prefix-map=$(srcdir)=. -c -o $@ $<
endif
