/*
 * functions.h
 *		Merging the consumers' receipts before a command changes a function.
 */
#ifndef PD_FUNCTIONS_H
#define PD_FUNCTIONS_H

extern void functions_install_hook(void);

#endif
