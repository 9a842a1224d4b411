/*
 * edges.c
 *		Tells the fuzzer which branches of the parsers an input has taken.
 *
 * The files that edges.mk lists call __sanitizer_cov_trace_pc() in each basic
 * block.  An edge is a pair of blocks that follow each other.  Taking an edge
 * twice or four times counts as something else than taking it once, so that
 * inputs which go further round a loop are kept too.
 */
#include "postgres.h"

#include <dlfcn.h>

#include "fmgr.h"
#include "lib/stringinfo.h"
#include "port/pg_bitutils.h"
#include "utils/builtins.h"

#define EDGE_BITS 16
#define EDGES (1 << EDGE_BITS)
#define MOST_COUNTED 16

PG_MODULE_MAGIC;
PG_FUNCTION_INFO_V1(new_edges);

extern void __sanitizer_cov_trace_pc(void);

static uint8 counts[EDGES];
static uint16 taken[EDGES]; /* the edges whose count is not 0 */
static int ntaken;
static uint8 reported[EDGES]; /* a bit for each power of two that a count has had */
static uint32 previous_block;

void
__sanitizer_cov_trace_pc(void)
{
	/* Blocks are known by their offset in the library, which is the same in every run. */
	static Dl_info library;
	char *address = __builtin_return_address(0);
	uint32 block;
	uint32 edge;

	if (library.dli_fbase == NULL && dladdr(address, &library) == 0)
		abort();
	block = (uint32) (address - (char *) library.dli_fbase) * 0x9E3779B1U >> (32 - EDGE_BITS);
	edge = block ^ previous_block >> 1;
	previous_block = block;

	if (counts[edge] == 0)
		taken[ntaken++] = (uint16) edge;
	if (counts[edge] < MOST_COUNTED)
		counts[edge]++;
}

/*
 * The edges taken since the last call, as words that the session has not
 * returned before.  If the argument is true, it forgets what it has returned.
 */
Datum
new_edges(PG_FUNCTION_ARGS)
{
	StringInfoData words;

	initStringInfo(&words);
	while (ntaken > 0)
	{
		int edge = taken[--ntaken];
		int power = pg_leftmost_one_pos32(counts[edge]);

		if ((reported[edge] & 1 << power) == 0)
			appendStringInfo(&words, " %x.%d", edge, power);
		reported[edge] |= 1 << power;
		counts[edge] = 0;
	}
	if (PG_GETARG_BOOL(0))
		memset(reported, 0, sizeof(reported));
	previous_block = 0;
	PG_RETURN_TEXT_P(cstring_to_text(words.data));
}
