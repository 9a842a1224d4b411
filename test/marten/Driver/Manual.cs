// The C# of docs/tutorial.md, docs/marten.md and docs/application-tests.md. Tests check that each region is a code block of its page.

using Bank;
using JasperFx.Events.Daemon;
using JasperFx.Events.Projections;
using Marten;
using Marten.Events;
using Microsoft.Extensions.DependencyInjection;
using Microsoft.Extensions.Hosting;
using Npgsql;
using Respawn;
using Wolverine;
using Wolverine.Marten;
using Wolverine.Runtime;
using Wolverine.Runtime.Agents;

namespace Driver;

public static class Tutorial
{
    public static void AddOneStore(IServiceCollection services, string connectionString)
    {
        #region tutorial: one store
        services.AddMarten(options =>
        {
            options.Connection(connectionString);
            options.Projections.Add(new AccountProjection(), ProjectionLifecycle.Async);
            options.Projections.Add(new BranchProjection(), ProjectionLifecycle.Async);
        }).AddAsyncDaemon(DaemonMode.HotCold);
        #endregion
    }

    public static void AddTwoStores(IServiceCollection services, string connectionString)
    {
        #region tutorial: two stores
        // The connection, the event options, and the projections that .NET runs.
        void Own(StoreOptions options)
        {
            options.Connection(connectionString);
            options.Projections.Add(new BranchProjection(), ProjectionLifecycle.Async);
        }

        // The application's store knows every projection, and runs none.
        services.AddMarten(options =>
        {
            Own(options);
            options.Projections.Add(new AccountProjection(), ProjectionLifecycle.Async);
            options.Projections.AsyncMode = DaemonMode.ExternallyManaged;
        });

        // The second store is there for its daemon.
        services.AddMartenStore<IWorkerStore>(Own).AddAsyncDaemon(DaemonMode.HotCold);
        #endregion
    }

    public static async Task OpenAccounts(IDocumentSession session)
    {
        #region tutorial: events
        var payroll = Guid.Parse("00000000-0000-0000-0000-000000000001");
        var rent = Guid.Parse("00000000-0000-0000-0000-000000000002");

        session.Events.StartStream<Account>(payroll,
            new AccountOpened("Payroll"), new Deposited(100, "north"), new Withdrawn(30, "north"));
        session.Events.StartStream<Account>(rent,
            new AccountOpened(" Rent "), new Deposited(50, "south"));
        await session.SaveChangesAsync();
        #endregion
    }
}

public static class Guide
{
    /// <summary>One store, whose projections Wolverine distributes among the nodes.</summary>
    public static void AddWolverine(IServiceCollection services, Settings settings)
    {
        services.AddMarten(options => settings.Configure(options, settings.Runs))
            .IntegrateWithWolverine(integration => integration.UseWolverineManagedEventSubscriptionDistribution = true);
        services.AddWolverine(ExtensionDiscovery.ManualOnly, options =>
        {
            var soon = TimeSpan.FromMilliseconds(250);

            options.Discovery.DisableConventionalDiscovery();
            options.CodeGeneration.TypeLoadMode = JasperFx.CodeGeneration.TypeLoadMode.Static;
            options.Durability.FirstHealthCheckExecution = options.Durability.HealthCheckPollingTime = soon;
            options.Durability.CheckAssignmentPeriod = soon;
        });
    }

    public static IEnumerable<string> RunningAgents(IHost host) =>
        host.Services.GetRequiredService<IWolverineRuntime>().Agents.AllRunningAgentUris()
            .Where(uri => uri.Scheme == "event-subscriptions").Select(uri => uri.Segments[^2].TrimEnd('/'));

    public static async Task PauseAgent(IHost host, string shard)
    {
        #region marten: pause an agent
        var family = host.Services.GetRequiredService<IEventSubscriptionAgentFamily>();
        var agent = await family.FindAgentUriAsync(shard, tenantId: null); // "Account:All"
        var restrictions = new AgentRestrictions([]);

        restrictions.PauseAgent(agent!);
        await host.Services.GetRequiredService<IWolverineRuntime>().Agents.ApplyRestrictionsAsync(restrictions, default);
        #endregion
    }

    public static async Task RestartAgent(IHost host, string shard)
    {
        var agent = await host.Services.GetRequiredService<IEventSubscriptionAgentFamily>().FindAgentUriAsync(shard, tenantId: null);
        var restrictions = new AgentRestrictions([]);

        #region marten: restart an agent
        restrictions.PauseAgent(agent!); // RestartAgent lifts only a pause that this object has
        restrictions.RestartAgent(agent!);
        await host.Services.GetRequiredService<IWolverineRuntime>().Agents.ApplyRestrictionsAsync(restrictions, default);
        #endregion
    }
}

public static class ApplicationTests
{
    public static async Task<Account?> AppendAndLoad(IDocumentStore store, IDocumentSession session)
    {
        #region application-tests: wait
        var id = session.Events.StartStream<Account>(new AccountOpened("Payroll"), new Deposited(100, "north")).Id;
        await session.SaveChangesAsync();

        await store.WaitForNonStaleProjectionDataAsync(TimeSpan.FromSeconds(15));
        var account = await session.LoadAsync<Account>(id);
        #endregion
        return account;
    }

    public static async Task ResetWithMarten(IHost host)
    {
        #region application-tests: Marten
        await host.ResetAllMartenDataAsync<IWorkerStore>();
        #endregion
    }

    public static async Task ResetWithRespawn(IHost host, string connectionString)
    {
        #region application-tests: Respawn
        await using var connection = new NpgsqlConnection(connectionString);
        await connection.OpenAsync();
        var respawner = await Respawner.CreateAsync(connection, new RespawnerOptions
        {
            SchemasToExclude = ["projection_daemon"],
            TablesToIgnore = ["mt_tenant_partitions"],
            WithReseed = true,
        });

        var daemon = host.Services.GetRequiredService<Marten.Events.Daemon.Coordination.IProjectionCoordinator<IWorkerStore>>();
        await daemon.PauseAsync();
        await respawner.ResetAsync(connection);
        await daemon.ResumeAsync();
        #endregion
    }
}
