EXTENSION = projection_daemon
EXTVERSION := $(shell sed -n "s/^default_version = '\(.*\)'/\1/p" $(EXTENSION).control)

MODULE_big = projection_daemon
OBJS = $(patsubst %.c,%.o,$(sort $(wildcard src/*.c src/*/*.c)))
DATA = $(wildcard sql/$(EXTENSION)--*.sql)
PG_CPPFLAGS = -Isrc -DEXTENSION_VERSION='"$(EXTVERSION)"'
EXTRA_CLEAN = exports.map

REGRESS = $(basename $(notdir $(sort $(wildcard test/sql/*.sql))))
REGRESS_OPTS = --encoding=UTF8 --no-locale --inputdir=test

ISOLATION = $(basename $(notdir $(sort $(wildcard test/specs/*.spec))))
ISOLATION_OPTS = $(REGRESS_OPTS) --outputdir=.

# These goals find or install PostgreSQL themselves, so they work without PGXS.
STANDALONE = demo demo-replica quick test test-cassert coverage bench torture fuzz dist deb

ifneq ($(filter-out $(STANDALONE),$(or $(MAKECMDGOALS),all)),)
PG_CONFIG ?= pg_config
PGXS := $(shell $(PG_CONFIG) --pgxs)
ifeq ($(PGXS),)
$(error Cannot run $(PG_CONFIG): install PostgreSQL's development files, or set PG_CONFIG)
endif

# Bitcode would double the time of a build, and JIT has nothing here that is worth inlining.
override with_llvm = no
include $(PGXS)

# Libraries of a server share one namespace.  From 16 on, PGXS hides our symbols itself.
ifeq ($(MAJORVERSION) $(PORTNAME),15 linux)
SHLIB_LINK += -Wl,--version-script=exports.map
$(shlib): exports.map
exports.map:
	echo '{ global: Pg_magic_func; _PG_init; pg_finfo_*; pd_*; *_main; local: *; };' >$@
endif

$(OBJS): $(wildcard src/*.h src/*/*.h) $(EXTENSION).control
endif

.PHONY: $(STANDALONE)

demo:
	@test/bin/sandbox test/demo/run

demo-replica:
	@test/bin/sandbox test/demo/run-replica

quick:
	@BUILD=quick PRELOAD_ONLY=1 test/bin/run-tests $(or $(TESTS),quick)

test:
	@test/bin/run-tests $(TESTS)

test-cassert:
	@CASSERT=1 test/bin/run-tests $(or $(TESTS),regress tap)

coverage:
	@BUILD=coverage test/bin/run-tests $(or $(TESTS),regress tap marten fuzz)

bench:
	@test/bin/sandbox --with marten --with pgq test/bench/run $(BENCH_ARGS)

torture fuzz:
	@test/bin/run-tests --verbose $@

RELEASE = $(EXTENSION)-$(EXTVERSION)

dist:
	mkdir -p dist
	git archive --prefix=$(RELEASE)/ --output=dist/$(RELEASE).zip HEAD

deb: dist
	rm -rf dist/$(RELEASE)
	unzip -q -d dist dist/$(RELEASE).zip
	cd dist/$(RELEASE) && pg_buildext updatecontrol && MAKEFLAGS= dpkg-buildpackage --build=binary --no-sign
	rm -rf dist/$(RELEASE)
