// The benchmark's events, and Marten's counterparts of the projections in lib/Bench/Model.pm.

using JasperFx.Events.Daemon;
using JasperFx.Events.Projections;
using Marten;
using Marten.Events.Aggregation;
using Marten.Events.Projections.Flattened;
using Marten.Subscriptions;

namespace Bench;

public record AccountOpened(string Owner, string Currency, decimal Amount);

public record Deposited(string Reference, string Currency, decimal Amount);

public record Withdrawn(string Reference, string Currency, decimal Amount);

/// <summary>Is never appended.</summary>
public record Frozen(string Reason);

public class Account
{
    public Guid Id { get; set; }
    public string Owner { get; set; } = "";
    public decimal Balance { get; set; }
}

public partial class AccountProjection : SingleStreamProjection<Account, Guid>
{
    public static Account Create(AccountOpened e) => new() { Owner = e.Owner, Balance = e.Amount };

    public static void Apply(Deposited e, Account account) => account.Balance += e.Amount;

    public static void Apply(Withdrawn e, Account account) => account.Balance -= e.Amount;
}

public class Balances : FlatTableProjection
{
    public Balances() : base("balances", SchemaNameSource.EventSchema)
    {
        Table.AddColumn<Guid>("id").AsPrimaryKey();
        Table.AddColumn("owner", "text");
        Table.AddColumn("balance", "numeric");
        Project<AccountOpened>(map =>
        {
            map.Map(e => e.Owner, "owner");
            map.Map(e => e.Amount, "balance");
        });
        Project<Deposited>(map => map.Increment(e => e.Amount, "balance"));
        Project<Withdrawn>(map => map.Decrement(e => e.Amount, "balance"));
    }
}

/// <summary>Inserts a row per event, with one statement per page.</summary>
public class Seen : SubscriptionBase
{
    public override Task<IChangeListener> ProcessEventsAsync(
        EventRange page, ISubscriptionController controller, IDocumentOperations operations, CancellationToken token)
    {
        var now = DateTimeOffset.UtcNow;
        operations.QueueSqlCommand(
            "INSERT INTO seen SELECT tenant_id, seq_id, ? FROM unnest(?, ?) AS e (tenant_id, seq_id)",
            now,
            page.Events.Select(e => e.TenantId).ToArray(),
            page.Events.Select(e => e.Sequence).ToArray());
        return Task.FromResult(NullChangeListener.Instance);
    }
}

/// <summary>Takes the events into its hands, and writes nothing.</summary>
public class OnlyReads : SubscriptionBase
{
    public override Task<IChangeListener> ProcessEventsAsync(
        EventRange page, ISubscriptionController controller, IDocumentOperations operations, CancellationToken token) =>
        Task.FromResult(NullChangeListener.Instance);
}
