/*
 * row_order.h
 *		Sorts a fold's rows by their key.
 */
#ifndef PD_ROW_ORDER_H
#define PD_ROW_ORDER_H

#include "fold/rows.h"

extern void row_order_sort(const Program *program, List *rows);

#endif
