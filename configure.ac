AC_PREREQ([2.69])
AC_INIT([oprofiled], [0.1.0])
AC_CONFIG_SRCDIR([libutil/cursor.h])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIRS([build-aux/m4])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([1.15 foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

AC_PROG_CC
AC_USE_SYSTEM_EXTENSIONS
AC_SYS_LARGEFILE
AM_PROG_AS
AM_PROG_AR
AC_PROG_LN_S
LT_INIT([disable-static pic-only])
PKG_PROG_PKG_CONFIG

AM_CONDITIONAL([HOST_X86_64], [test "$host_cpu" = x86_64])

dnl OP_NEED(what, prologue of a program that compiles only with it, advice)
AC_DEFUN([OP_NEED], [AC_MSG_CHECKING([for $1])
  AC_COMPILE_IFELSE([AC_LANG_PROGRAM([$2])], [AC_MSG_RESULT([yes])],
    [AC_MSG_RESULT([no])
     AC_MSG_ERROR([oprofiled needs $1: $3])])])
OP_NEED([glibc 2.30 or later], [[#include <features.h>
#if __GLIBC__ * 100 + __GLIBC_MINOR__ < 230
#error
#endif]], [build it on Debian 11, RHEL 9 or later; it can still profile programs that use musl or an older glibc])
OP_NEED([the headers of Linux 5.7 or later], [[#include <linux/openat2.h>
#include <linux/sched.h>
long flag = CLONE_INTO_CGROUP;]], [install a newer linux-libc-dev or kernel-headers])
dnl Before glibc 2.34 these have libraries of their own.
AC_SEARCH_LIBS([dlopen], [dl])
AC_SEARCH_LIBS([pthread_create], [pthread])

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat warnings as errors])])
WARNING_CFLAGS="-Wall -Wextra -Wshadow -Wformat=2 -Wundef -Wvla -Wwrite-strings"
WARNING_CFLAGS="$WARNING_CFLAGS -Wstrict-prototypes -Wmissing-prototypes"
AS_IF([test "$enable_werror" = yes], [WARNING_CFLAGS="$WARNING_CFLAGS -Werror"])
AC_SUBST([WARNING_CFLAGS])

dnl Code that is loaded into other programs (client/) is built without these.
AC_ARG_WITH([sanitizer],
  [AS_HELP_STRING([--with-sanitizer=LIST], [build the commands and unit tests with -fsanitize=LIST])])
AS_IF([test -n "$with_sanitizer" && test "$with_sanitizer" != no],
  [SANITIZER_CFLAGS="-fsanitize=$with_sanitizer -fno-sanitize-recover=all -fno-omit-frame-pointer"])
AC_SUBST([SANITIZER_CFLAGS])

dnl OP_REQUIRE(PREFIX, pkg-config module, Debian package)
AC_DEFUN([OP_REQUIRE], [PKG_CHECK_MODULES([$1], [$2], [],
  [AC_MSG_ERROR([$2 is missing: install $3, or run scripts/bootstrap])])])
OP_REQUIRE([POPT], [popt], [libpopt-dev])
OP_REQUIRE([ELF], [libelf], [libelf-dev])
OP_REQUIRE([DW], [libdw], [libdw-dev])
OP_REQUIRE([ZSTD], [libzstd], [libzstd-dev])
OP_REQUIRE([XXHASH], [libxxhash], [libxxhash-dev])
OP_REQUIRE([ZLIB], [zlib], [zlib1g-dev])
OP_REQUIRE([LZMA], [liblzma], [liblzma-dev])
OP_REQUIRE([JANSSON], [jansson], [libjansson-dev])
OP_REQUIRE([PROTOBUF_C], [libprotobuf-c], [libprotobuf-c-dev])
OP_REQUIRE([NCURSES], [ncursesw], [libncurses-dev])
OP_REQUIRE([CAPSTONE], [capstone], [libcapstone-dev])
OP_REQUIRE([CAP], [libcap], [libcap-dev])

AC_CHECK_LIB([iberty], [cplus_demangle], [AC_SUBST([IBERTY_LIBS], [-liberty])],
  [AC_MSG_ERROR([libiberty is missing: install libiberty-dev, or run scripts/bootstrap])])
OP_NEED([libiberty's demangle.h], [[#if __has_include(<libiberty/demangle.h>)
#include <libiberty/demangle.h>
#else
#include <demangle.h>
#endif]], [install libiberty-dev or binutils-devel])
AC_CHECK_PROGS([PROTOC_C], [protoc-c])
AS_IF([test -z "$PROTOC_C"],
  [AC_MSG_ERROR([protoc-c is missing: install protobuf-c-compiler, or run scripts/bootstrap])])

AC_ARG_WITH([libpfm], [AS_HELP_STRING([--without-libpfm], [leave out native hardware event names])])
AS_IF([test "$with_libpfm" != no], [AC_CHECK_LIB([pfm], [pfm_initialize],
  [AC_SUBST([PFM_LIBS], [-lpfm]) AC_DEFINE([HAVE_LIBPFM], [1], [libpfm4 is available.])])])

AC_ARG_WITH([debuginfod], [AS_HELP_STRING([--without-debuginfod], [never fetch debug files])])
AS_IF([test "$with_debuginfod" != no], [PKG_CHECK_MODULES([DEBUGINFOD], [libdebuginfod],
  [AC_DEFINE([HAVE_DEBUGINFOD], [1], [libdebuginfod is available.])], [:])])

AC_ARG_WITH([microhttpd], [AS_HELP_STRING([--without-microhttpd], [leave out opserve])])
have_microhttpd=no
AS_IF([test "$with_microhttpd" != no],
  [PKG_CHECK_MODULES([MICROHTTPD], [libmicrohttpd >= 0.9.75], [have_microhttpd=yes],
    [AC_MSG_WARN([libmicrohttpd is missing or older than 0.9.75, so opserve is left out:
    install such a libmicrohttpd-dev, as scripts/bootstrap does on Debian 12 and later])])])
AS_IF([test "$with_microhttpd$have_microhttpd" = yesno],
  [AC_MSG_ERROR([opserve needs libmicrohttpd 0.9.75 or later])])
AM_CONDITIONAL([HAVE_MICROHTTPD], [test "$have_microhttpd" = yes])

AC_ARG_WITH([bpf],
  [AS_HELP_STRING([--without-bpf], [leave out the BPF programs, and with them the frames of Python, PHP and Ruby])])
AC_ARG_VAR([CLANG], [the compiler for the BPF program])
have_bpf=no
AS_CASE([$host_cpu], [x86_64], [bpf_arch=x86], [aarch64], [bpf_arch=arm64], [bpf_arch=])
AS_IF([test "$with_bpf" != no && test -n "$bpf_arch"], [
  AC_CHECK_PROGS([CLANG], [clang])
  PKG_CHECK_MODULES([BPF], [libbpf >= 1.0], [test -z "$CLANG" || have_bpf=yes], [:])
  AS_IF([test "$have_bpf" = no], [AC_MSG_WARN([clang is missing, or libbpf is missing or older than 1.0,
    so Python, PHP and Ruby will have only native frames, and doc/install.md lists what else is lost: install clang and such a libbpf-dev,
    as scripts/bootstrap does on Debian 12 and later])])])
AS_IF([test "$with_bpf$have_bpf" = yesno],
  [AC_MSG_ERROR([BPF needs x86-64 or AArch64, clang and libbpf])])
AS_IF([test "$have_bpf" = yes], [AC_DEFINE([HAVE_BPF], [1], [The BPF program is built.])], [BPF_LIBS=])
AM_CONDITIONAL([HAVE_BPF], [test "$have_bpf" = yes])
dnl The kernel's headers need asm/, which Debian keeps in a folder for the architecture.
bpf_headers=$($CC -print-sysroot 2>/dev/null)/usr/include/$host_cpu-linux-gnu
BPF_TARGET_CFLAGS="-target bpf -mcpu=v3 -std=gnu11 -O2 -g -ffreestanding"
AC_SUBST([BPF_TARGET_CFLAGS], ["$BPF_TARGET_CFLAGS -D__TARGET_ARCH_$bpf_arch -idirafter $bpf_headers"])

PKG_CHECK_MODULES([CMOCKA], [cmocka], [], [AC_MSG_WARN([cmocka is missing: "make check" needs it])])

AC_ARG_VAR([LOWDOWN], [the converter that turns the manual into man pages])
AC_CHECK_PROGS([LOWDOWN], [lowdown])
AS_IF([test -z "$LOWDOWN"], [AC_MSG_WARN([lowdown is missing, so no man pages will be installed])])

AC_ARG_VAR([JAVA_HOME], [JDK whose headers the JVMTI agent is built with])
AC_MSG_CHECKING([for jvmti.h])
for jdk in "$JAVA_HOME" /usr/lib/jvm/default-java /usr/lib/jvm/*; do
  AS_IF([test -f "$jdk/include/jvmti.h"],
    [JDK_CFLAGS="-isystem $jdk/include -isystem $jdk/include/linux"; break])
done
AC_MSG_RESULT([${JDK_CFLAGS:-no, so the JVMTI agent is left out}])
AC_SUBST([JDK_CFLAGS])
AM_CONDITIONAL([HAVE_JDK], [test -n "$JDK_CFLAGS"])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT
