/*
 * utility.h
 *		Keeps the workers in step with utility commands.
 */
#ifndef PD_UTILITY_H
#define PD_UTILITY_H

extern void utility_install_hook(void);

#endif
