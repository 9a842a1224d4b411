/*
 * letter.h
 *		A dead letter: an event that a shard could not apply.
 */
#ifndef PD_LETTER_H
#define PD_LETTER_H

#include "datatype/timestamp.h"
#include "utils/uuid.h"

typedef struct Letter
{
	pg_uuid_t id;
	const char *projection;
	int version;		/* 0 in another daemon's letters */
	bool of_part;		/* another daemon has sharded the projection further */
	const char *tenant; /* NULL where it could not read the event */
	int64 seq_id;
	const char *stream;	  /* kept for when the event is gone; NULL in other daemons' letters */
	const char *sqlstate; /* NULL like the tenant */
	const char *message;
	const char *context;
	TimestampTz failed_at;
} Letter;

/* Part of each rule's label, which is in the context of the errors that the rule raises. */
#define RULE_LABEL_INFIX " for event type "

/* What it takes to find a letter again.  Many of these fit into memory, unlike letters. */
typedef struct LetterRef
{
	int64 seq_id;
	pg_uuid_t id;
	const char *tenant;
	int sqlerrcode; /* 0 if a rule or another daemon failed, before anything was written */
} LetterRef;

/* Gets a letter that lasts as long as the call. */
typedef void (*LetterVisitor)(const Letter *letter, void *arg);

extern Letter *letter_new(const char *projection, int version, const char *tenant, int64 seq_id);
extern void letter_set_error(Letter *letter, const ErrorData *error);
extern int letter_sqlerrcode(const char *sqlstate);

#endif
