/*
 * document.h
 *		What makes a fold's rows Marten documents.
 */
#ifndef PD_DOCUMENT_H
#define PD_DOCUMENT_H

#include "apply/program.h"

/* Compiling, before and after the rules. */
extern int document_extra_columns(const Projection *projection);
extern void document_describe(Program *program);
extern void document_complete(Program *program);

extern const RuleList *document_snapshot_rules(const Program *program, const char *type,
											   size_t length);

/* These change the row that the evaluator stands on. */
extern void document_unpack(const Program *program, Evaluator *evaluator);
extern bool document_finish(const Program *program, Evaluator *evaluator, const Rule *rule);
extern void document_pack(const Program *program, Evaluator *evaluator);

#endif
