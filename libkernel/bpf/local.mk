libkernel_libkernel_la_SOURCES += libkernel/bpf/frames.c libkernel/bpf/frames.h \
	libkernel/bpf/settings.h libkernel/perf/frame_output.c libkernel/perf/frame_output.h \
	libkernel/bpf/wait_meter.h libkernel/bpf/wait_records.h \
	libkernel/bpf/waits.c libkernel/bpf/waits.h
libkernel_libkernel_la_SOURCES += libkernel/bpf/hit_settings.h \
	libkernel/bpf/hits.c libkernel/bpf/hits.h
libkernel_libkernel_la_SOURCES += libkernel/bpf/new_programs.c libkernel/bpf/new_programs.h
libkernel_libkernel_la_LIBADD += $(BPF_LIBS)
check_PROGRAMS += tests/unit/libkernel/kernel_fields_test
tests_unit_libkernel_kernel_fields_test_LDADD = $(KERNEL_LIBS) $(BPF_LIBS) $(CMOCKA_LIBS)

if HAVE_BPF
libkernel_libkernel_la_SOURCES += libkernel/bpf/object.c libkernel/bpf/object.h
# The C files of this folder embed these objects.
BPF_OBJECTS = libkernel/bpf/frames.bpf.o libkernel/bpf/waits.bpf.o libkernel/bpf/blocked.bpf.o
HIT_OBJECTS = libkernel/bpf/cgroup_hits.bpf.o libkernel/bpf/family_hits.bpf.o
BPF_OBJECTS += $(HIT_OBJECTS)
libkernel/bpf/hits.lo: $(HIT_OBJECTS)
$(HIT_OBJECTS): libkernel/bpf/hit_settings.h
libkernel_libkernel_la_SOURCES += libkernel/bpf/kernel_fields.c libkernel/bpf/kernel_fields.h
BPF_OBJECTS += libkernel/bpf/new_programs.bpf.o
libkernel/bpf/new_programs.lo: libkernel/bpf/new_programs.bpf.o
CLEANFILES += $(BPF_OBJECTS)
libkernel/bpf/frames.lo: libkernel/bpf/frames.bpf.o
libkernel/bpf/waits.lo: libkernel/bpf/waits.bpf.o libkernel/bpf/blocked.bpf.o
$(BPF_OBJECTS): %.o: %.c libkernel/bpf/settings.h $(wildcard $(srcdir)/libkernel/bpf/*.bpf.h \
		$(srcdir)/libkernel/bpf/wait_*.h $(srcdir)/libruntime/*/walk*.h $(srcdir)/libruntime/*/layout.h)
	$(AM_V_GEN)$(MKDIR_P) $(@D) && $(CLANG) $(BPF_TARGET_CFLAGS) -I$(srcdir) $(BPF_CFLAGS) \
		$(WARNING_CFLAGS) -Wno-missing-prototypes -fdebug-compilation-dir=. \
		-fdebug-prefix-map=$(srcdir)=. -c -o $@ $<
endif
