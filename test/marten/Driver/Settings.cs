using Bank;
using JasperFx.Events;
using JasperFx.Events.Projections;
using JasperFx.MultiTenancy;
using Marten;
using Weasel.Core;

namespace Driver;

/// <summary>How an application configures Marten. What is left out keeps Marten's default.</summary>
public record Settings(string Connection)
{
    public string Schema { get; init; } = "public";
    public string? DocumentSchema { get; init; }
    public string? RegistrySchema { get; init; }
    public string Tenancy { get; init; } = "single";
    public string Identity { get; init; } = "uuid";
    public string? AppendMode { get; init; }
    public string? NamingStyle { get; init; }
    public string Casing { get; init; } = "pascal";
    public string Serializer { get; init; } = "System.Text.Json";
    public string Enums { get; init; } = "AsInteger";
    public string[] Features { get; init; } = [];

    /// <summary>Async projections that the application reads and does not run.</summary>
    public string[] Reads { get; init; } = [];

    /// <summary>Async projections that Marten's daemon runs.</summary>
    public string[] Runs { get; init; } = [];

    /// <summary>Projections that each save runs.</summary>
    public string[] Inline { get; init; } = [];

    /// <summary>A set-up of docs/tutorial.md, which then stands in for all the other settings.</summary>
    public string? Tutorial { get; init; }

    /// <summary>A DaemonMode, or "Wolverine" for its managed distribution.</summary>
    public string Daemon { get; init; } = "Solo";

    public double StaleMarkSeconds { get; init; } = 30;

    public void Configure(StoreOptions options, IEnumerable<string> projections)
    {
        options.Connection(Connection);
        options.DatabaseSchemaName = DocumentSchema ?? Schema;
        ConfigureSerializer(options);
        options.Projections.FastPollingTime = options.Projections.SlowPollingTime = TimeSpan.FromMilliseconds(50);
        options.Projections.LeadershipPollingTime = 200;

        ConfigureEvents(options);
        foreach (var feature in Features)
        {
            Enable(options, feature);
        }
        foreach (var projection in projections)
        {
            Register(options, projection, ProjectionLifecycle.Async);
        }
        foreach (var projection in Inline)
        {
            Register(options, projection, ProjectionLifecycle.Inline);
        }
    }

    private void ConfigureSerializer(StoreOptions options)
    {
        var enums = Enum.Parse<EnumStorage>(Enums);
        var casing = Casing switch
        {
            "pascal" => Weasel.Core.Casing.Default,
            "camel" => Weasel.Core.Casing.CamelCase,
            "snake" => Weasel.Core.Casing.SnakeCase,
            _ => throw new ArgumentException($"unknown casing {Casing}"),
        };

        // jsonb sorts keys, so "$type" does not stay the first.
        options.UseSystemTextJsonForSerialization(enums, casing, json => json.AllowOutOfOrderMetadataProperties = true);
#if !OLD_MARTEN
        if (Serializer == "Newtonsoft")
        {
            options.Serializer(new NewtonsoftSerializer(enums, casing));
        }
#endif
    }

    private void ConfigureEvents(StoreOptions options)
    {
        var events = options.Events;

        events.DatabaseSchemaName = Schema;
        if (NamingStyle != null)
        {
            events.EventNamingStyle = Enum.Parse<EventNamingStyle>(NamingStyle);
        }
        events.AddEventTypes(
            [typeof(AccountOpened), typeof(Deposited), typeof(Withdrawn), typeof(Moved), typeof(AccountClosed)]);
        events.StreamIdentity = Identity == "text" ? StreamIdentity.AsString : StreamIdentity.AsGuid;
        events.UseTenantPartitionedEvents = Tenancy == "partitioned";
        if (AppendMode != null)
        {
            events.AppendMode = Enum.Parse<EventAppendMode>(AppendMode);
        }
        if (Tenancy != "single")
        {
            events.TenancyStyle = TenancyStyle.Conjoined;
            options.Policies.AllDocumentsAreMultiTenanted();
        }
        if (RegistrySchema != null)
        {
            options.Policies.PartitionMultiTenantedDocumentsUsingMartenManagement(RegistrySchema);
        }
    }

    private static void Enable(StoreOptions options, string feature)
    {
        switch (feature)
        {
            case "optional_columns":
                options.Events.MetadataConfig.EnableAll();
                options.Events.MetadataConfig.UserNameEnabled = true;
                options.Events.EnableEventSkippingInProjectionsOrSubscriptions = true;
                break;
            case "archived_partitions":
                options.Events.UseArchivedStreamPartitioning = true;
                break;
            case "no_migrations":
                options.AutoCreateSchemaObjects = JasperFx.AutoCreate.None;
                break;
            case "row_security":
                options.UseRowLevelSecurity();
                break;
            case "tracking":
                options.Events.EnableExtendedProgressionTracking = true;
                break;
            case "no_informational_fields":
                options.Policies.DisableInformationalFields();
                break;
            case "bare_account":
                options.Schema.For<Account>().Metadata(metadata => metadata.DisableInformationalFields());
                break;
            case "duplicated_owner":
                options.Schema.For<Account>().Duplicate(account => account.Owner!);
                break;
            case "deleted_partition":
                break;
            default:
                throw new ArgumentException($"unknown feature {feature}");
        }
    }

    private void Register(StoreOptions options, string name, ProjectionLifecycle lifecycle)
    {
        var projections = options.Projections;

        switch (name)
        {
            case "Account":
                projections.Add(new AccountProjection(), lifecycle);
                break;
#if !OLD_MARTEN
            case "Books":
                projections.CompositeProjectionFor(name, books =>
                {
                    books.Add(new AccountProjection());
                    books.Add(new BranchProjection(), 2);
                });
                break;
            case "Account from first run":
                projections.Add(new AccountProjection(), lifecycle, start => start.SubscribeFromFirstRun());
                break;
            case "Savers":
                projections.Add(new SaverProjection(), lifecycle);
                projections.Add(new TellerProjection(), lifecycle);
                projections.Add(new Receipts(), lifecycle);
                options.Schema.For<Receipt>();
                break;
            case "Bug":
                projections.Add(new Bugs.BugProjection(), lifecycle, run => run.BatchSize = 1);
                BugCommands.Map(options, Features.Contains("deleted_partition"));
                break;
#endif
            case "Account:V2":
                projections.Add(new AccountProjection { Version = 2 }, lifecycle);
                break;
            case "Branch":
                projections.Add(new BranchProjection(), lifecycle);
                break;
            case "Card":
                projections.Add(new CardProjection(), lifecycle);
                break;
            case "Vault":
                projections.Add(new VaultProjection(), lifecycle);
                break;
            case "Ledger":
                projections.Add(new Ledger(), lifecycle);
                break;
            case "LargeDeposits":
                projections.Add(new LargeDeposits(), lifecycle);
                break;
            case "Outbox":
                options.Events.Subscribe(new Outbox());
                break;
            default:
                throw new ArgumentException($"unknown projection {name}");
        }
    }
}
