using JasperFx.Events.Daemon;
using Marten;
using Marten.Events.Daemon;
using Microsoft.Extensions.DependencyInjection;
using Microsoft.Extensions.Diagnostics.HealthChecks;
using Microsoft.Extensions.Hosting;
using Microsoft.Extensions.Logging;

namespace Driver;

public interface IWorkerStore : IDocumentStore;

/// <summary>A host with two stores on one schema: one that knows every projection, one that runs some.</summary>
public sealed class Application(IHost host, Settings settings) : IAsyncDisposable
{
    public IHost Host => host;

    public Settings Settings => settings;

    public IDocumentStore Store { get; } = host.Services.GetRequiredService<IDocumentStore>();

    public Writers? Writers { get; set; }

    public static async Task<Application> Start(Settings settings)
    {
        var builder = Microsoft.Extensions.Hosting.Host.CreateEmptyApplicationBuilder(null);
        var services = builder.Services;

        // The daemon's log explains a failed test; a session's would repeat each version conflict.
        builder.Logging.AddSimpleConsole().SetMinimumLevel(LogLevel.Warning).AddFilter("Marten.IDocumentStore", LogLevel.None);
        AddStores(services, settings);
        services.AddHealthChecks()
            .AddMartenAsyncDaemonHealthCheck()
            .AddMartenHighWaterHealthCheck(TimeSpan.FromSeconds(settings.StaleMarkSeconds), includeExternallyManaged: true);

        var host = builder.Build();
        var application = new Application(host, settings);

        if (!settings.Features.Contains("no_migrations"))
        {
            await application.Store.Storage.ApplyAllConfiguredChangesToDatabaseAsync();
        }
        await host.StartAsync();
        return application;
    }

    private static void AddStores(IServiceCollection services, Settings settings)
    {
#if !OLD_MARTEN
        if (settings.Daemon == "Wolverine")
        {
            Guide.AddWolverine(services, settings);
            return;
        }
        switch (settings.Tutorial)
        {
            case "one store":
                Tutorial.AddOneStore(services, settings.Connection);
                return;
            case "two stores":
                Tutorial.AddTwoStores(services, settings.Connection);
                return;
        }
#endif
        services.AddMarten(options =>
        {
            settings.Configure(options, [.. settings.Runs, .. settings.Reads]);
            options.Projections.AsyncMode = DaemonMode.ExternallyManaged;
        });
        if (settings.Runs.Length > 0)
        {
            services.AddMartenStore<IWorkerStore>(options => settings.Configure(options, settings.Runs))
                .AddAsyncDaemon(Enum.Parse<DaemonMode>(settings.Daemon));
        }
    }

    /// <summary>The names of Marten's health checks that fail.</summary>
    public async Task<IEnumerable<string>> FailedHealthChecks()
    {
        var report = await host.Services.GetRequiredService<HealthCheckService>().CheckHealthAsync();

        return report.Entries.Where(check => check.Value.Status != HealthStatus.Healthy).Select(check => check.Key);
    }

    public async ValueTask DisposeAsync()
    {
        await host.StopAsync();
        await ((IAsyncDisposable)host).DisposeAsync();
    }
}
