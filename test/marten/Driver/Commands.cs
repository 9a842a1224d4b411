using Bank;
using JasperFx.Events;
using JasperFx.Events.Projections;
using Marten;
using Marten.Events;
using Marten.Services;

namespace Driver;

/// <summary>What a test can ask of a running application, each through Marten's public API.</summary>
public static class Commands
{
    public static IDocumentSession SessionFor(this IDocumentStore store, string? tenant) =>
        tenant == null ? store.LightweightSession() : store.LightweightSession(tenant);

    public static async Task<object?> Run(Application application, Request request)
    {
        var store = application.Store;
        var timeout = TimeSpan.FromSeconds(request.Seconds);
        await using var session = store.SessionFor(request.Tenant);

        return request.Command switch
        {
            "start_writers" => await Done(() => application.Writers = new Writers(store, request.Load!)),
            "finish_writers" => await application.Writers!.Finish(),
            "append" => await Append(session, request),
            "roll_back" => await Done(RollBack(store, request)),
            "archive" => await Done(Save(session, () => session.Events.ArchiveStream(request.Stream))),
            "compact" => await Done(Compact(session, request)),

            "add_tenants" => await Done(store.Advanced.AddMartenManagedTenantsAsync(default, request.Suffixes)),
            "remove_tenant" => await Done(store.Advanced.RemoveMartenManagedTenantsAsync([request.Name], default)),
            "delete_all_event_data" => await Done(store.Advanced.Clean.DeleteAllEventDataAsync()),
            "reset_all_data" => await Done(store.Advanced.ResetAllData()),
            "rebuild" => await Done(Rebuild(store, request.Name, timeout)),
            "assert_schema" => await Done(store.Storage.Database.AssertDatabaseMatchesConfigurationAsync()),

            "load" => await session.LoadAsync<Account>(request.Stream),
            "load_branch" => await session.LoadAsync<Branch>(request.Name),
            "query" => await Owned(session.Query<Account>(), request.Name),
            "query_non_stale" => await Owned(session.QueryForNonStaleData<Account>(timeout), request.Name),
            "fetch_latest" => await session.Events.FetchLatest<Account>(request.Stream),
            "fetch_for_writing" => await FetchForWriting(session, request),
            "live_accounts" => await AggregateLive<Account>(session),
            "live_cards" => await AggregateLive<Card>(session),
#if !OLD_MARTEN
            "write_bugs" => await Done(BugCommands.Write(store, request.Load!.Seed, request.Load.Saves!.Value, request.Revives)),
            "read_bugs" => await BugCommands.Read(session),

            "fetch_savers" => await SaverCommands.FetchAtTheirVersions(session),
            "pause_agent" => await Done(Guide.PauseAgent(application.Host, request.Name)),
            "restart_agent" => await Done(Guide.RestartAgent(application.Host, request.Name)),
            "agents" => Guide.RunningAgents(application.Host),

            "open_accounts" => await Done(Tutorial.OpenAccounts(session)),
            "append_and_load" => await ApplicationTests.AppendAndLoad(store, session),
            "reset_with_marten" => await Done(ApplicationTests.ResetWithMarten(application.Host)),
            "reset_with_respawn" => await Done(ApplicationTests.ResetWithRespawn(application.Host, application.Settings.Connection)),
#endif

            "wait" => await Done(store.WaitForNonStaleProjectionDataAsync(timeout)),
            "failed_health_checks" => await application.FailedHealthChecks(),
            "progress" => (await store.Advanced.AllProjectionProgress()).ToDictionary(
                state => state.ShardName,
                state => new { state.Sequence, state.RunningOnNode, state.AgentStatus }),
            "dead_letters" => await ((IEventDatabase)store.Storage.Database).QueryDeadLetterEventsAsync(
                new ShardName(request.Name), request.Tenant, 0, 100),

            _ => throw new ArgumentException($"unknown command {request.Command}"),
        };
    }

    private static async Task<object?> Done(Task task)
    {
        await task;
        return null;
    }

    private static Task<object?> Done(Action action) => Done(Task.Run(action));

    private static Task Save(IDocumentSession session, Action change)
    {
        change();
        return session.SaveChangesAsync();
    }

    private static async Task<Guid> Append(IDocumentSession session, Request request)
    {
        var events = request.Events.Select(e => e.Build());
        var action = request.Stream == Guid.Empty
            ? session.Events.StartStream<Account>(Guid.NewGuid(), events)
            : session.Events.Append(request.Stream, events);

        await session.SaveChangesAsync();
        return action.Id;
    }

    /// <summary>Appends in a transaction that then rolls back, which burns the numbers.</summary>
    private static async Task RollBack(IDocumentStore store, Request request)
    {
        await using var connection = store.Storage.Database.CreateConnection();
        await connection.OpenAsync();
        await using var transaction = await connection.BeginTransactionAsync();
        var options = SessionOptions.ForTransaction(transaction);

        options.TenantId = request.Tenant ?? options.TenantId;
        await using var session = store.LightweightSession(options);
        await Append(session, request);
        await transaction.RollbackAsync();
    }

    private static async Task Rebuild(IDocumentStore store, string name, TimeSpan timeout)
    {
        using var daemon = await store.BuildProjectionDaemonAsync();

        await daemon.RebuildProjectionAsync(name, timeout, default);
    }

    private static async Task Compact(IDocumentSession session, Request request)
    {
        await session.Events.CompactStreamAsync<Account>(request.Stream, compact => compact.Version = request.Version);
        await session.SaveChangesAsync();
    }

    private static Task<IReadOnlyList<Account>> Owned(IQueryable<Account> accounts, string owner) =>
        accounts.Where(account => account.Owner == owner).OrderBy(account => account.Balance).ToListAsync();

    private static async Task<object> FetchForWriting(IDocumentSession session, Request request)
    {
        var stream = await session.Events.FetchForWriting<Account>(request.Stream);
        var fetched = new { stream.Aggregate?.Balance, stream.StartingVersion };

        await Save(session, () => stream.AppendMany(request.Events.Select(e => e.Build())));
        return fetched;
    }

    /// <summary>Replays each stream of the session's tenant, whatever documents are stored.</summary>
    private static async Task<List<T>> AggregateLive<T>(IDocumentSession session) where T : class
    {
        var events = await session.Events.QueryAllRawEvents().ToListAsync();
        var aggregates = new List<T>();

        foreach (var stream in events.Select(e => e.StreamId).Distinct())
        {
            if (await session.Events.AggregateStreamAsync<T>(stream) is { } aggregate)
            {
                aggregates.Add(aggregate);
            }
        }
        return aggregates;
    }
}
