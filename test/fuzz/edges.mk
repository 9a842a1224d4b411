# Read after the Makefile, this makes the parsers report their branches to
# edges.c, which becomes the library $(EDGES_LIBRARY).

PARSERS = $(filter src/rules/%,$(OBJS)) src/api/choose.o src/api/options.o src/applier/function.o \
	src/base/json_build.o src/base/names.o src/control/validate.o src/store/map.o

$(PARSERS): override CFLAGS += -fsanitize-coverage=trace-pc
SHLIB_LINK += $(EDGES_LIBRARY)
$(shlib): $(EDGES_LIBRARY)

$(EDGES_LIBRARY): test/fuzz/edges.c
	$(CC) -O2 -Wall -fPIC -shared -D_GNU_SOURCE -isystem $(includedir_server) -o $@ $<
