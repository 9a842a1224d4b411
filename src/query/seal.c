/*
 * seal.c
 *		Tells the aggregate states that the extension has stored from forged ones.
 *
 * An aggregate whose state is of type internal trusts the bytes that it deserializes, and the
 * state table belongs to an ordinary role.  So each row with such states has an HMAC of them,
 * under a secret that is dumped with the definition and shown nowhere.
 */
#include "postgres.h"

#include "common/hmac.h"
#include "common/sha2.h"

#include "query/seal.h"

#define SECRET_BYTES 16

char *
seal_make_secret(void)
{
	char bytes[SECRET_BYTES];
	char *secret = palloc0(2 * SECRET_BYTES + 1);

	if (!pg_strong_random(bytes, SECRET_BYTES))
		ereport(ERROR, errcode(ERRCODE_INTERNAL_ERROR), errmsg("could not generate random values"));
	(void) hex_encode(bytes, SECRET_BYTES, secret);
	return secret;
}

/* The seal of a row of slots, or NULL if it needs none.  It covers what each state is of. */
static bytea *
compute(const Model *model, const Datum *values, const bool *nulls)
{
	StringInfoData message = {0};
	pg_hmac_ctx *context;
	bytea *seal;

	foreach_ptr(Slot, slot, model->slots)
	{
		int i = foreach_current_index(slot);
		const bytea *state;

		if (slot->signature == NULL || nulls[i])
			continue;
		if (message.data == NULL)
			initStringInfo(&message);
		state = DatumGetByteaPP(values[i]);
		appendStringInfo(&message, "%d %s %zu ", i, slot->signature,
						 (Size) VARSIZE_ANY_EXHDR(state));
		appendBinaryStringInfo(&message, VARDATA_ANY(state), (int) VARSIZE_ANY_EXHDR(state));
	}
	if (message.data == NULL)
		return NULL;

	seal = palloc(VARHDRSZ + PG_SHA256_DIGEST_LENGTH);
	SET_VARSIZE(seal, VARHDRSZ + PG_SHA256_DIGEST_LENGTH);
	context = pg_hmac_create(PG_SHA256);
	if (pg_hmac_init(context, (const uint8 *) model->secret, strlen(model->secret)) < 0 ||
		pg_hmac_update(context, (uint8 *) message.data, message.len) < 0 ||
		pg_hmac_final(context, (uint8 *) VARDATA(seal), PG_SHA256_DIGEST_LENGTH) < 0)
		elog(ERROR, "could not compute an HMAC: %s", pg_hmac_error(context));
	pg_hmac_free(context);
	return seal;
}

/* A RowHook for a group's row that is about to be written. */
void
seal_set(const Model *model, Datum *values, bool *nulls)
{
	int i = list_length(model->slots) - 1;
	bytea *seal = compute(model, values, nulls);

	values[i] = PointerGetDatum(seal);
	nulls[i] = seal == NULL;
}

/* A RowHook that checks the rows which come from the state table.  Only those have a place, after the slots. */
void
seal_check(const Model *model, Datum *values, bool *nulls)
{
	int i = list_length(model->slots) - 1;
	const bytea *seal = nulls[i + 1] ? NULL : compute(model, values, nulls);
	const bytea *stored = nulls[i] ? NULL : DatumGetByteaPP(values[i]);
	char difference = stored == NULL || VARSIZE_ANY_EXHDR(stored) != PG_SHA256_DIGEST_LENGTH;

	if (seal == NULL)
		return;

	/* Without an early end, whose time would tell how much of a guess is right. */
	if (!difference)
	{
		for (int n = 0; n < PG_SHA256_DIGEST_LENGTH; n++)
			difference = (char) (difference | (VARDATA_ANY(stored)[n] ^ VARDATA_ANY(seal)[n]));
	}
	if (difference)
		ereport(
			ERROR, errcode(ERRCODE_DATA_CORRUPTED),
			errmsg("table %s has a state that its projection has not written", model->state_table),
			errhint("Call rebuild()."));
}
