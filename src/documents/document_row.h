/*
 * document_row.h
 *		Keeps a document's JSON and Marten's columns in step while rules change it.
 */
#ifndef PD_DOCUMENT_ROW_H
#define PD_DOCUMENT_ROW_H

#include "rules/program.h"

extern bool document_row_has_event(const Program *program, const Datum *values, const bool *nulls,
								   const Event *event);
extern bool document_row_is_older(const Program *program, const Datum *values, const bool *nulls,
								  const Datum *other_values, const bool *other_nulls);

/* These change the row that the evaluator stands on. */
extern void document_row_start(const Program *program, Evaluator *evaluator, bool is_new);
extern void document_row_read(const Program *program, Evaluator *evaluator,
							  const Expression *reader);
extern bool document_row_apply(const Program *program, Evaluator *evaluator, const Rule *rule,
							   bool is_new);
extern void document_row_mark_deleted(const Program *program, Evaluator *evaluator);
extern void document_row_pack(const Program *program, Evaluator *evaluator);

#endif
