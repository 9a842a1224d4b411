/*
 * saved_rows.h
 *		An online rebuild's scratch rows, which are kept in a table between its steps.
 */
#ifndef PD_SAVED_ROWS_H
#define PD_SAVED_ROWS_H

#include "catalog/rebuilds.h"
#include "recompute/constraints.h"

typedef struct SavedRows
{
	RowStorage base;
	RebuildProgress *progress;
	Scratch *scratch;
	Constraints *constraints;
	RowSet *none;			/* has no rows, and serves to compare keys */
	StringInfoData changes; /* keys that have yet to be written */
} SavedRows;

/* Gets a row that lasts as long as the call, and its number. */
typedef void (*SavedRowVisitor)(const Row *row, int64 number, void *arg);

extern Scratch *saved_rows_open(SavedRows *rows, const Extent *extent, RebuildProgress *progress);
extern void saved_rows_close(SavedRows *rows);
extern void saved_rows_load(RowSet *set, int64 rebuild);
extern int64 saved_rows_find(const SavedRows *rows, const Datum *key, Row *found);
extern void saved_rows_visit(const SavedRows *rows, SavedRowVisitor visit, void *arg);

/* The keys of the rows that may differ from the live ones.  A key can be among them twice. */
extern void saved_rows_note_change(SavedRows *rows, const Datum *key);
extern void saved_rows_write_changes(SavedRows *rows);
extern void saved_rows_visit_changes(const SavedRows *rows, SavedRowVisitor visit, void *arg);

#endif
