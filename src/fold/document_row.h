/*
 * document_row.h
 *		Keeps a document's JSON, attributes and metadata in step while rules change it.
 */
#ifndef PD_DOCUMENT_ROW_H
#define PD_DOCUMENT_ROW_H

#include "rules/program.h"

/* These change the row that the evaluator stands on. */
extern void document_row_unpack(const Program *program, Evaluator *evaluator);
extern bool document_row_finish(const Program *program, Evaluator *evaluator, const Rule *rule);
extern void document_row_pack(const Program *program, Evaluator *evaluator);

#endif
