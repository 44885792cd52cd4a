noinst_LTLIBRARIES += libimage/libimage.la
IMAGE_LIBS = libimage/libimage.la $(PROC_LIBS)
libimage_libimage_la_LIBADD = $(DW_LIBS) $(ELF_LIBS) $(IBERTY_LIBS) $(LZMA_LIBS) $(ZLIB_LIBS) \
	$(ZSTD_LIBS) -ldl
libimage_libimage_la_SOURCES = \
	libimage/elf/cfi.c libimage/elf/cfi.h \
	libimage/elf/compressed.c \
	libimage/elf/data_index.c libimage/elf/data_index.h \
	libimage/dwarf/debug_file.c libimage/dwarf/debug_file.h \
	libimage/elf/demangle.c libimage/elf/demangle.h \
	libimage/dwarf/dwarf_file.c libimage/dwarf/dwarf_file.h \
	libimage/dwarf/dwarf_index.c libimage/dwarf/dwarf_index.h \
	libimage/elf/open.c libimage/elf/read.c libimage/elf/elf.h libimage/elf/elf_private.h \
	libimage/dwarf/frame.h \
	libimage/elf/function_index.c libimage/elf/function_index.h \
	libimage/elf/go_table.c libimage/elf/go_table.h \
	libimage/go/pclntab.c libimage/go/pclntab.h \
	libimage/dwarf/line_table.c libimage/dwarf/line_table.h \
	libimage/elf/plt.c libimage/elf/plt.h \
	libimage/live/process.c libimage/live/process.h \
	libimage/live/process_files.c libimage/live/process_files.h \
	libimage/dwarf/scope_table.c libimage/dwarf/scope_table.h \
	libimage/dwarf/source.c libimage/dwarf/source.h \
	libimage/dwarf/split_file.c libimage/dwarf/split_file.h \
	libimage/dwarf/split_unit.c libimage/dwarf/split_unit.h \
	libimage/elf/section.c libimage/elf/section.h \
	libimage/elf/symbol_lookup.c \
	libimage/elf/symbol_table.c libimage/elf/symbol_table.h

check_PROGRAMS += tests/unit/libimage/image_test
tests_unit_libimage_image_test_LDADD = $(IMAGE_LIBS) $(CMOCKA_LIBS)
tests_unit_libimage_image_test_LDFLAGS = $(AM_LDFLAGS) -Wl,--build-id
