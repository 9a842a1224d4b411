// The domain of docs/marten.md. A test checks that the guide quotes this file faithfully.

using JasperFx.Events;
using JasperFx.Events.Daemon;
using JasperFx.Events.Grouping;
using JasperFx.Events.Projections;
using Marten;
using Marten.Events.Aggregation;
using Marten.Events.Projections;
using Marten.Events.Projections.Flattened;
using Marten.Subscriptions;

namespace Bank;

public record AccountOpened(string Owner);
public record Deposited(int Amount, string Branch);
public record Withdrawn(int Amount, string Branch);
public record Moved(string From, string To);
public record AccountClosed;

public class Account
{
    public Guid Id { get; set; }
    public int Version { get; set; }
    public string? Owner { get; set; }
    public int Balance { get; set; }
}

public partial class AccountProjection : SingleStreamProjection<Account, Guid>
{
    public void Apply(AccountOpened e, Account account) => account.Owner = e.Owner;
    public void Apply(Deposited e, Account account) => account.Balance += e.Amount;
    public void Apply(Withdrawn e, Account account) => account.Balance -= e.Amount;
    public bool ShouldDelete(AccountClosed e) => true;
}

public class Branch
{
    public string Id { get; set; } = "";
    public int Cash { get; set; }
    public int LastDeposit { get; set; }
    public int Moves { get; set; }
}

public partial class BranchProjection : MultiStreamProjection<Branch, string>
{
    public BranchProjection()
    {
        Identity<Deposited>(e => e.Branch);
        Identities<Moved>(e => [e.From, e.To]);
    }

    public void Apply(Deposited e, Branch branch)
    {
        branch.Cash += e.Amount;
        branch.LastDeposit = e.Amount;
    }

    public void Apply(Moved e, Branch branch) => branch.Moves++;
}

public class Ledger : FlatTableProjection
{
    public Ledger() : base("ledger", SchemaNameSource.EventSchema)
    {
        Table.AddColumn<Guid>("id").AsPrimaryKey();
        Project<Deposited>(map =>
        {
            map.Increment(e => e.Amount, "balance");
            map.Increment("deposits");
        });
        Project<Withdrawn>(map => map.Decrement(e => e.Amount, "balance"));
        Delete<AccountClosed>();
    }
}

public partial class LargeDeposits : EventProjection
{
    public void Project(IEvent<Deposited> e, IDocumentOperations operations)
    {
        if (e.Data.Amount >= 90)
        {
            operations.QueueSqlCommand("INSERT INTO large_deposits VALUES (?, ?)", e.StreamId, e.Data.Amount);
        }
    }
}

public class Outbox : SubscriptionBase
{
    public override Task<IChangeListener> ProcessEventsAsync(
        EventRange page, ISubscriptionController controller, IDocumentOperations operations, CancellationToken token)
    {
        foreach (var e in page.Events)
        {
            operations.QueueSqlCommand("INSERT INTO outbox VALUES (?, ?)", e.TenantId, e.Sequence);
        }
        return Task.FromResult(NullChangeListener.Instance);
    }
}

public class Card
{
    public Guid Id { get; set; }
    public string? Owner { get; set; }
    public int Balance { get; set; }
}

/// <summary>Deletes through DeleteEvent, with which Marten's result depends on its page size.</summary>
public partial class CardProjection : SingleStreamProjection<Card, Guid>
{
    public CardProjection() => DeleteEvent<AccountClosed>();

    public void Apply(AccountOpened e, Card card) => card.Owner = e.Owner;
    public void Apply(Deposited e, Card card) => card.Balance += e.Amount;
}

public class Vault
{
    public string Id { get; set; } = "";
    public int Cash { get; set; }
}

/// <summary>Sums over all tenants, and fails on a negative amount.</summary>
public partial class VaultProjection : MultiStreamProjection<Vault, string>
{
    public VaultProjection()
    {
        TenancyGrouping = TenancyGrouping.AcrossTenants;
        Identity<Deposited>(e => e.Branch);
    }

    public void Apply(Deposited e, Vault vault)
    {
        ArgumentOutOfRangeException.ThrowIfNegative(e.Amount);
        vault.Cash += e.Amount;
    }
}
