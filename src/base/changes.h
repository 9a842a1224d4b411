/*
 * changes.h
 *		Telling whether the system catalogs may have changed.
 */
#ifndef PD_CHANGES_H
#define PD_CHANGES_H

extern uint64 changes_count(void);

#endif
