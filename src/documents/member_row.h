/*
 * member_row.h
 *		Moves a document's members between its JSON and the columns that rules see.
 */
#ifndef PD_MEMBER_ROW_H
#define PD_MEMBER_ROW_H

#include "documents/document.h"

/* These work on the row that the evaluator stands on, whose "data" is a detoasted object. */
extern void member_row_start(const Document *document, Evaluator *evaluator, bool is_new);
extern void member_row_read(const Document *document, Evaluator *evaluator,
							const Expression *reader);
extern void member_row_assign(const Document *document, Evaluator *evaluator, List *assignments);
extern void member_row_check(const Document *document, Evaluator *evaluator, List *assignments,
							 bool is_new);
extern void member_row_pack(const Document *document, Evaluator *evaluator);
extern void member_row_forget(const Document *document, Evaluator *evaluator);

#endif
