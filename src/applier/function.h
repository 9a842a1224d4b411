/*
 * function.h
 *		Finds the user's handler or evolve function.
 */
#ifndef PD_FUNCTION_H
#define PD_FUNCTION_H

typedef enum FunctionUse
{
	FUNCTION_HANDLER,
	FUNCTION_EVOLVE
} FunctionUse;

extern Oid function_resolve(const char *text, FunctionUse use);
extern Oid function_find(const char *signature, FunctionUse use);

#endif
