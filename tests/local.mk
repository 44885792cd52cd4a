# Each folder's local.mk declares its own unit tests. The other suites find their files by name.

EXTRA_DIST += tests/run tests/e2e tests/slow tests/runtimes tests/corpus tests/bench tests/workloads tests/unit/unit.h

# $(call run_tests,FOLDER) installs what tests/FOLDER needs and runs it.
run_tests = $(srcdir)/scripts/install-packages $(srcdir)/tests/run $(srcdir)/tests/$(1) && \
	$(srcdir)/tests/run . $(1)

# A unit test that runs a collector finds the loader as a command does, in ../lib.
check_DATA = tests/unit/lib
CLEANFILES += tests/unit/lib
tests/unit/lib:
	$(AM_V_at)$(MKDIR_P) $(@D) && ln -sfn ../../lib $@

.PHONY: unit-tests check-e2e check-slow check-runtimes check-corpus check-sanitized bench
unit-tests: all
	$(MAKE) $(AM_MAKEFLAGS) $(check_PROGRAMS) $(check_DATA)

check-local: $(check_PROGRAMS) $(check_DATA)
	$(srcdir)/tests/run . unit

check-e2e: all
	$(call run_tests,e2e)

check-slow: unit-tests
	$(call run_tests,slow)

# The versions of each runtime that Debian lacks, from conda-forge.
check-runtimes: unit-tests
	$(call run_tests,runtimes)

check-corpus: unit-tests
	$(call run_tests,corpus)

# In a build that is configured --with-sanitizer.
check-sanitized: unit-tests
	$(srcdir)/scripts/install-packages $(srcdir)/tests/run $(srcdir)/tests/e2e
	$(srcdir)/tests/sanitized .

# "make bench BENCH=collector" runs tests/bench/collector.bench.py alone.
BENCH = *
bench: unit-tests
	$(srcdir)/scripts/install-packages $(srcdir)/tests/bench
	@status=0; for bench in $(srcdir)/tests/bench/$(BENCH).bench.py; do \
		OP_BUILD=$(abs_builddir) python3 -B $$bench || status=1; done; exit $$status

CLEANFILES += compile_flags.txt
compile_flags.txt: Makefile
	$(AM_V_GEN)printf '%s\n' -std=gnu11 -I$(abs_builddir) -I$(abs_srcdir) \
		$(addprefix -I$(abs_srcdir)/client/,opagent opprobe opresolve) \
		$(filter-out -I$(top_srcdir),$(AM_CPPFLAGS)) $(JDK_CFLAGS) >$@
