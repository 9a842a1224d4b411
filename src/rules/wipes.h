/*
 * wipes.h
 *		Makes an assignment fail where a NULL operand would wipe the value that it builds on.
 */
#ifndef PD_WIPES_H
#define PD_WIPES_H

#include "rules/expression.h"

extern Assignment *wipes_plan_assignment(Environment *environment, int column, Node *value);

#endif
