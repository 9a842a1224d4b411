/*
 * functions.h
 *		What a command that changes a function means to consumers and query projections.
 */
#ifndef PD_FUNCTIONS_H
#define PD_FUNCTIONS_H

extern void functions_install_hook(void);

#endif
