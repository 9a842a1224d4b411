// Marten's side of the benchmark: "daemon" runs one projection, "append" writes events at a steady rate.
// "drain" and "follow" are a consumer's clients. Options follow the command as name=value.

using System.Diagnostics;
using Bench;
using JasperFx.Events.Projections;
using JasperFx.MultiTenancy;
using Marten;

var options = args.Skip(1).Select(arg => arg.Split('=', 2)).ToDictionary(pair => pair[0], pair => pair[1]);
var tenants = Number("tenants");

await (args[0] switch
{
    "daemon" => RunDaemons(),
    "append" => Append(),
    "drain" => Clients.Drain(options["connection"], options["queue"]),
    "follow" => Clients.Follow(options["connection"]),
    _ => throw new ArgumentException($"unknown command \"{args[0]}\""),
});

int Number(string name) => int.Parse(options.GetValueOrDefault(name, "0"));

async Task<DocumentStore> OpenStore()
{
    var store = DocumentStore.For(Configure);
    await store.Storage.ApplyAllConfiguredChangesToDatabaseAsync();
    return store;
}

void Configure(StoreOptions o)
{
    o.Connection(options["connection"]);
    o.Events.AddEventTypes([typeof(AccountOpened), typeof(Deposited), typeof(Withdrawn)]);
    o.Events.UseListenNotifyForEventAppends = Number("notify") != 0;
    if (tenants > 0)
    {
        o.Events.TenancyStyle = TenancyStyle.Conjoined;
        o.Events.UseTenantPartitionedEvents = true;
    }

    switch (options.GetValueOrDefault("projection"))
    {
        case "table":
            o.Projections.Add(new Balances(), ProjectionLifecycle.Async, Tune);
            break;
        case "documents":
            o.Projections.Add(new AccountProjection(), ProjectionLifecycle.Async, Tune);
            break;
        case "orders":
            o.Projections.Add(new OrderProjection(), ProjectionLifecycle.Async, Tune);
            break;
        case "reader":
            var reader = new OnlyReads();
            Tune(reader.Options);
            o.Events.Subscribe(reader);
            break;
        case "handler":
            var subscription = new Seen();
            Tune(subscription.Options);
            o.Events.Subscribe(subscription);
            break;
    }

    for (var i = 0; i < Number("others"); i++)
    {
        var other = new Seen { Name = $"Other{i}" };
        other.IncludeType<Frozen>();
        o.Events.Subscribe(other);
    }
}

void Tune(AsyncOptions o)
{
    o.BatchSize = Number("batch");
    o.MaximumHopperSize = 4 * o.BatchSize;
    o.CacheLimitPerTenant = 5000;
}

// A run takes three lines of input: the batch size, "start" and "stop". So the caller's clock leaves out the
// schema check, and later runs find their code compiled.
async Task RunDaemons()
{
    while (await ReadLine() is { } batch)
    {
        options["batch"] = batch;
        await using (var store = await OpenStore())
        {
            using var daemon = await store.BuildProjectionDaemonAsync();
            Console.WriteLine("ready");
            await ReadLine();
            await daemon.StartAllAsync();
            await ReadLine();
            await daemon.StopAllAsync();
        }

        Console.WriteLine("stopped");
    }
}

// Console input blocks, and must not take a thread from the daemon's pool.
Task<string?> ReadLine() => Task.Factory.StartNew(Console.ReadLine, TaskCreationOptions.LongRunning);

async Task Append()
{
    await using var store = await OpenStore();
    var random = new Random(1);
    var rate = Number("rate");
    foreach (var (owner, count) in new[] { ("warm-up", Number("warmup")), ("live", Number("events")) })
    {
        var clock = Stopwatch.StartNew();
        for (var i = 0; i < count; i++)
        {
            var early = TimeSpan.FromSeconds((double)i / rate) - clock.Elapsed;
            if (early > TimeSpan.Zero)
            {
                Thread.Sleep(early);
            }

            await using var session = tenants > 0
                ? store.LightweightSession($"t{random.Next(tenants) + 1}")
                : store.LightweightSession();
            session.Events.StartStream(Guid.NewGuid(), new AccountOpened(owner, "EUR", 1));
            await session.SaveChangesAsync();
        }
    }
}
