// usage: Reader CONNECTION CONSUMER
//
// Feeds a consumer's events to code that writes through a Marten session, until it is killed.
// docs/consumers.md shows Consume().

using System.Text.Json;
using JasperFx;
using Marten;
using Marten.Services;
using Npgsql;
using Reader;

await using var documents = DocumentStore.For(options =>
{
    options.Connection(args[0]);
    options.AutoCreateSchemaObjects = AutoCreate.None;
});
await using var database = new NpgsqlConnection(args[0]);
await database.OpenAsync();
await Consume(documents, database, args[1], Record);

// begin manual
static async Task Consume(IDocumentStore store, NpgsqlConnection connection, string name,
    Func<IDocumentSession, JsonElement, Task> handle)
{
    while (true)
    {
        await using var transaction = await connection.BeginTransactionAsync();
        await using var session = store.LightweightSession(SessionOptions.ForTransaction(transaction));
        var events = await session.QueryAsync<string>(
            "SELECT to_jsonb(e)::text FROM projection_daemon.receive(?, 100, wait => '5s') e", name);
        foreach (var e in events)
        {
            await handle(session, JsonSerializer.Deserialize<JsonElement>(e));
        }
        await session.SaveChangesAsync();
        await session.QueryAsync<long>("SELECT projection_daemon.acknowledge(?)", name);
        await transaction.CommitAsync();
    }
}
// end manual

// Does what the subscription Outbox does and, for a deposit, appends an event through Marten.
static Task Record(IDocumentSession session, JsonElement e)
{
    var number = e.GetProperty("seq_id").GetInt64();
    session.QueueSqlCommand("INSERT INTO outbox VALUES (?, ?)", e.GetProperty("tenant_id").GetString()!, number);
    if (e.GetProperty("type").GetString() == "deposited")
    {
        session.Events.StartStream(new Receipted(number));
    }
    return Task.CompletedTask;
}

namespace Reader
{
    public record Receipted(long Number);
}
