/*
 * group.h
 *		The batches of several shards of one lane, with one read and one commit.
 */
#ifndef PD_GROUP_H
#define PD_GROUP_H

#include "agent/batch.h"
#include "applier/applier.h"

/* A shard in a group.  Unless it has been claimed, it has no projection and takes no part. */
typedef struct GroupMember
{
	Projection *projection;
	Batch batch;
	bool heavy; /* it has so much to do that it should have a worker to itself */

	/* Private. */
	Applier *applier; /* while it is open */
} GroupMember;

typedef struct BatchGroup
{
	Lane *lane;
	List *members;
	BatchOptions options;

	/* Is told which member is at work, or NULL, for whoever has to explain an error or a crash. */
	void (*blame)(struct BatchGroup *group, const GroupMember *member);
} BatchGroup;

extern void group_run(BatchGroup *group);

#endif
