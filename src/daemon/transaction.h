/*
 * transaction.h
 *		A worker's transactions.
 */
#ifndef PD_TRANSACTION_H
#define PD_TRANSACTION_H

#include "base/attempt.h"

extern ErrorData *transaction_run(AttemptFunction function, void *arg);
extern void transaction_log_error(const ErrorData *error, const char *doing);

#endif
