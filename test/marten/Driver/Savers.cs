// Projections whose methods pass over some events. t/document_revisions.pl has the same as rules.

using JasperFx.Events;
using Marten;
using Marten.Events.Aggregation;
using Marten.Events.Projections;

namespace Bank;

public class Saver
{
    public Guid Id { get; set; }
    public int Version { get; set; }
    public string? Owner { get; set; }
    public int Large { get; set; }
}

public partial class SaverProjection : SingleStreamProjection<Saver, Guid>
{
    public Saver Create(AccountOpened e) => new() { Owner = e.Owner };

    public void Apply(Deposited e, Saver saver) => saver.Large += e.Amount >= 50 ? 1 : 0;

    public void Apply(Moved e, Saver saver)
    {
    }

    public bool ShouldDelete(Withdrawn e, Saver saver) => e.Amount > 90 && saver.Large > 0;

    public bool ShouldDelete(AccountClosed e) => false;
}

public class Teller
{
    public string Id { get; set; } = "";
    public int Deposits { get; set; }
}

public partial class TellerProjection : MultiStreamProjection<Teller, string>
{
    public TellerProjection()
    {
        Identity<Deposited>(e => e.Branch);
        Identity<Withdrawn>(e => e.Branch);
    }

    public void Apply(Deposited e, Teller teller) => teller.Deposits++;

    public bool ShouldDelete(Withdrawn e) => e.Amount > 95;
}

public class Receipt
{
    public Guid Id { get; set; }
    public int Amount { get; set; }
}

public partial class Receipts : EventProjection
{
    public Receipt Create(IEvent<Deposited> e) => new() { Id = e.Id, Amount = e.Data.Amount };
}

public static class SaverCommands
{
    /// <summary>Fetches each stream for writing at its document's version, which throws if that is behind.</summary>
    public static async Task<int> FetchAtTheirVersions(IDocumentSession session)
    {
        var savers = await session.Query<Saver>().ToListAsync();

        foreach (var saver in savers)
        {
            await session.Events.FetchForWriting<Saver>(saver.Id, saver.Version);
        }
        return savers.Count;
    }
}
