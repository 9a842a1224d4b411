/*
 * cores.h
 *		How many processor cores this server may use.
 */
#ifndef PD_CORES_H
#define PD_CORES_H

extern int cores_count(void);

#endif
