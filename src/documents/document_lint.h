/*
 * document_lint.h
 *		Finds where a document projection does not fit the table and documents that Marten has made.
 */
#ifndef PD_DOCUMENT_LINT_H
#define PD_DOCUMENT_LINT_H

#include "rules/program.h"

extern List *document_lint(const Program *program);

#endif
