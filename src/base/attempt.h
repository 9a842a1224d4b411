/*
 * attempt.h
 *		Running a function in a subtransaction.
 */
#ifndef PD_ATTEMPT_H
#define PD_ATTEMPT_H

typedef void (*AttemptFunction)(void *arg);

extern ErrorData *attempt_run(AttemptFunction function, void *arg);
extern ErrorData *attempt_and_roll_back(AttemptFunction function, void *arg);
extern void attempt_keep_if(AttemptFunction function, void *arg, const bool *keep);
extern ErrorData *attempt_catching_cancel(AttemptFunction function, void *arg);
extern char *attempt_error_text(const ErrorData *error);
extern char *attempt_error_with_context(const ErrorData *error);
extern char *attempt_error_context(const ErrorData *error);

#endif
