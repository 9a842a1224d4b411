/*
 * compile.h
 *		Compiles a fold, and keeps the result until the catalogs change.
 */
#ifndef PD_COMPILE_H
#define PD_COMPILE_H

#include "rules/program.h"

extern const Program *compile_program(const Projection *projection, const RowFormat *format,
									  Relation table);

#endif
