# Read after the Makefile, this makes the parsers report their branches to
# edges.c, which becomes the library $(EDGES_LIBRARY).

PARSERS = $(filter src/rules/% src/documents/% src/dotnet/% src/query/%,$(OBJS)) src/api/resolve.o src/api/options.o \
	src/applier/function.o src/base/json_build.o src/base/names.o src/registry/validate.o src/store/map.o \
	src/recompute/key_range.o src/recompute/row_filter.o

ifneq ($(filter-out $(OBJS),$(PARSERS)),)
$(error test/fuzz/edges.mk names objects that are not built: $(filter-out $(OBJS),$(PARSERS)))
endif

$(PARSERS): override CFLAGS += -fsanitize-coverage=trace-pc
SHLIB_LINK += $(EDGES_LIBRARY)
$(shlib): $(EDGES_LIBRARY)

$(EDGES_LIBRARY): test/fuzz/edges.c
	$(CC) -O2 -Wall -fPIC -shared -D_GNU_SOURCE -isystem $(includedir_server) -o $@ $<
