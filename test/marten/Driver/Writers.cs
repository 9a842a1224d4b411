using Bank;
using JasperFx;
using JasperFx.Events;
using Marten;
using Marten.Exceptions;

namespace Driver;

/// <summary>Random appends. A seed fixes each writer's events, but not how the writers interleave.</summary>
public record Load
{
    public int Writers { get; init; } = 4;

    /// <summary>Saves per writer. Without it they go on, at a gentle pace, until they are stopped.</summary>
    public int? Saves { get; init; }

    public int Seed { get; init; } = 1;
    public string?[] Tenants { get; init; } = [null];

    /// <summary>Streams per writer and tenant.</summary>
    public int Streams { get; init; } = 5;

    /// <summary>How many of a hundred events close their account. Its next event opens it again.</summary>
    public int ClosePercent { get; init; }

    /// <summary>Streams that exist already and that all writers compete for, in place of their own.</summary>
    public Guid[] Contested { get; init; } = [];
}

public sealed class Writers
{
    private static readonly string[] Owners = ["Ada", "Björn", "O'Neil", "\"Q\""];
    private static readonly string[] Branches = ["north", "south", "east", "west"];

    private readonly IDocumentStore _store;
    private readonly Load _load;
    private readonly Task _running;
    private volatile bool _stopping;
    private int _events;
    private int _conflicts;

    public Writers(IDocumentStore store, Load load)
    {
        _store = store;
        _load = load;
        _running = Task.WhenAll(Enumerable.Range(0, load.Writers)
            .Select(writer => Task.Run(() => Write(new Random(load.Seed * 1000 + writer)))));
    }

    /// <summary>Lets counted saves finish, ends endless ones, and reports what was committed.</summary>
    public async Task<object> Finish()
    {
        _stopping = true;
        await _running;
        return new { Events = _events, Conflicts = _conflicts };
    }

    private async Task Write(Random random)
    {
        var streams = _load.Tenants.SelectMany(tenant => _load.Contested.Length > 0
            ? _load.Contested.Select(id => new Stream(tenant, id) { Exists = true, Open = true })
            : Enumerable.Range(0, _load.Streams).Select(_ => new Stream(tenant, NextGuid(random)))).ToArray();

        for (var save = 0; _load.Saves is { } saves ? save < saves : !_stopping; save++)
        {
            var stream = streams[random.Next(streams.Length)];
            var events = Enumerable.Range(0, random.Next(1, 4)).Select(_ => NextEvent(random, stream)).ToArray();

            try
            {
                await Save(stream, events, save);
                Interlocked.Add(ref _events, events.Length);
            }
            catch (Exception e) when (_load.Contested.Length > 0 && e is ConcurrencyException)
            {
                Interlocked.Increment(ref _conflicts);
            }
            if (_load.Saves == null)
            {
                await Task.Delay(random.Next(20));
            }
        }
    }

    private async Task Save(Stream stream, object[] events, int save)
    {
        await using var session = _store.SessionFor(stream.Tenant);

        session.CorrelationId = $"correlation {save}";
        session.CausationId = $"causation {save}";
        session.LastModifiedBy = $"user {save}";
        session.SetHeader("save", save);
        _ = (_store.Options.Events.StreamIdentity, stream.Exists) switch
        {
            (StreamIdentity.AsGuid, false) => session.Events.StartStream<Account>(stream.Id, events),
            (StreamIdentity.AsGuid, true) => session.Events.Append(stream.Id, events),
            (_, false) => session.Events.StartStream<Account>($"account/{stream.Id}", events),
            (_, true) => session.Events.Append($"account/{stream.Id}", events),
        };
        await session.SaveChangesAsync();
        stream.Exists = true;
    }

    private object NextEvent(Random random, Stream stream)
    {
        if (!stream.Open)
        {
            stream.Open = true;
            return new AccountOpened(Owners[random.Next(Owners.Length)]);
        }
        if (random.Next(100) < _load.ClosePercent)
        {
            stream.Open = false;
            return new AccountClosed();
        }

        var branch = random.Next(Branches.Length);

        return random.Next(6) switch
        {
            0 => new Moved(Branches[branch], Branches[(branch + 1) % Branches.Length]),
            1 or 2 => new Withdrawn(random.Next(1, 100), Branches[branch]),
            _ => new Deposited(random.Next(1, 100), Branches[branch]),
        };
    }

    private static Guid NextGuid(Random random)
    {
        Span<byte> bytes = stackalloc byte[16];

        random.NextBytes(bytes);
        return new Guid(bytes);
    }

    private sealed record Stream(string? Tenant, Guid Id)
    {
        public bool Exists { get; set; }
        public bool Open { get; set; }
    }
}
