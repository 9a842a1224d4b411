using System.Linq.Expressions;
using System.Text.Json;
using Bugs;
using JasperFx.Events;
using Marten;
using Marten.Events.Archiving;
using Marten.Linq.SoftDeletes;

namespace Driver;

/// <summary>Writes random events about bugs, and reports what C# sees of the documents.</summary>
public static class BugCommands
{
    private const int Streams = 60;
    private static readonly DateTimeOffset Noon = new(2024, 3, 1, 12, 0, 0, TimeSpan.Zero);
    private static readonly DateTimeOffset Precise = Noon.ToOffset(TimeSpan.FromHours(2)).AddTicks(1234567);
    private static readonly string[] Words = ["ui", "core", "björn", "o'neil", "\"q\"", "a\\b", "😀"];

    public static void Map(StoreOptions options, bool partitioned)
    {
        var bugs = options.Schema.For<Bug>().AddSubClass<Crash>()
            .Duplicate(bug => bug.Title).Duplicate(bug => bug.Severity).Duplicate(bug => bug.Until)
            .Duplicate(bug => bug.Place!.City).Duplicate(bug => bug.Tags)
            .Metadata(metadata => metadata.CreatedAt.Enabled = metadata.CorrelationId.Enabled = metadata.CausationId.Enabled =
                metadata.LastModifiedBy.Enabled = metadata.Headers.Enabled = true);

        _ = partitioned ? bugs.SoftDeletedWithPartitioning() : bugs.SoftDeleted();
        options.Events.MetadataConfig.EnableAll();
        options.Events.MetadataConfig.UserNameEnabled = true;
    }

    /// <summary>The seed alone decides the events, their streams and their times. With "revives", a dismissed bug gets more.</summary>
    public static async Task Write(IDocumentStore store, int seed, int saves, bool revives)
    {
        var random = new Random(seed);
        await using var reader = store.QuerySession();
        var ended = (await reader.Events.QueryAllRawEvents().Where(e => e.MaybeArchived()).ToListAsync())
            .Where(e => e.Data is Archived || (e.Data is Dismissed && !revives)).Select(e => e.StreamId).ToHashSet();

        for (var save = 0; save < saves; save++)
        {
            var stream = new Guid(random.Next(Streams) + 1, 0, 0, new byte[8]);
            var data = NextEvent(random);

            if (ended.Contains(stream))
            {
                continue;
            }
            await using var session = store.LightweightSession();
            (session.CorrelationId, session.CausationId, session.LastModifiedBy) = ($"co {save}", $"ca {save}", $"user {save}");
            session.SetHeader("save", save);
            session.Events.Append(stream, data).Events[0].Timestamp = Noon.AddTicks(10L * random.Next());
            await session.SaveChangesAsync();
            if (data is Archived || (data is Dismissed && !revives))
            {
                ended.Add(stream);
            }
        }
    }

    /// <summary>Each document as C# reads it, and what each query finds.</summary>
    public static async Task<object> Read(IDocumentSession session)
    {
        var seen = new Dictionary<string, string>();
        Expression<Func<Bug, bool>>[] queries =
        [
            bug => true, bug => bug.IsDeleted(), bug => bug.Title == "ui", bug => bug.Version == "core",
            bug => bug.Severity == Severity.High, bug => bug.Until == Precise.ToUniversalTime(), bug => bug.Until == DateTimeOffset.MaxValue,
            bug => bug.Until == DateTimeOffset.MinValue, bug => bug.Seen > Noon, bug => bug.Due > Noon, bug => bug.Due == null,
            bug => bug.Day > new DateOnly(2024, 3, 1), bug => bug.DueHour > new TimeOnly(12, 0), bug => bug.Cost > 50,
            bug => bug.Score < 0.5, bug => bug.Place!.City == "core", bug => bug.Tags.Contains("ui"),
            bug => bug.Attachments.Count > 0,
        ];

        // Marten's queries do not see into the wrapper that Json.NET gives its own copy of this list.
        if (session.DocumentStore.Options.Serializer() is not NewtonsoftSerializer)
        {
            queries = [.. queries, bug => bug.Steps.Any(step => step.Number == 2)];
        }

        foreach (var bug in await session.Query<Bug>().Where(bug => bug.MaybeDeleted()).ToListAsync())
        {
            seen[$"{bug.BugId}"] = $"{bug.GetType()} {JsonSerializer.Serialize(Sorted(bug))}";
        }
        foreach (var query in queries)
        {
            seen[$"{query}"] = Ids(await session.Query<Bug>().Where(query).ToListAsync());
        }
        seen["crashes"] = Ids(await session.Query<Crash>().ToListAsync());
        return seen;
    }

    private static Bug Sorted(Bug bug)
    {
        bug.Votes = bug.Votes.OrderBy(vote => vote.Key, StringComparer.Ordinal).ToDictionary();
        return bug;
    }

    private static string Ids(IEnumerable<Bug> bugs) => string.Join(' ', bugs.Select(bug => $"{bug.BugId}"[..8]).Order());

    private static T Pick<T>(this Random random, params T[] choices) => choices[random.Next(choices.Length)];

    private static object NextEvent(Random random) => random.Next(100) switch
    {
        < 20 => new Reported(random.Pick(Words), new Guid(random.Next(), 1, 2, new byte[8]), random.Next(3) == 0,
            new Place(random.Pick(Words), NextTime(random), random.Pick(Words)), new[] { NextStep(random) }, NextFacts(random)),
        < 28 => new Revised(NextFacts(random)),
        < 33 => new Released(random.Pick(Words)),
        < 43 => new Worked(NextSpan(random), random.Next(10000) / 100m),
        < 50 => new Scheduled(random.Next(-100, 100)),
        < 56 => new Relocated(random.Pick(Words)),
        < 63 => new Tagged(random.Pick(Words)),
        < 69 => new Reminded(Noon.AddTicks(10L * random.Next())),
        < 76 => new Attached(random.Pick<Attachment>(new Link(new Uri("https://example.org/a?b")), new Photo([1, 2], NextTime(random)))),
        < 85 => new StepWritten(NextStep(random)),
        < 91 => new StepReworded(random.Next(4), random.Pick(Words)),
        < 96 => new StepDropped(random.Next(4)),
        < 98 => new Dismissed(),
        _ => new Archived("done"),
    };

    private static Step NextStep(Random random) => new(random.Next(4), random.Pick(Words), NextSpan(random));

    private static TimeSpan NextSpan(Random random) => random.Pick(
        TimeSpan.Zero, TimeSpan.FromMinutes(90), TimeSpan.FromHours(-49.5), TimeSpan.FromTicks(10 * random.NextInt64(300_000_000_000)));

    private static DateTimeOffset NextTime(Random random) => random.Pick(
        Precise, DateTimeOffset.MinValue, DateTimeOffset.MaxValue,
        Noon.AddTicks(random.NextInt64(1L << 50)).ToOffset(TimeSpan.FromMinutes(-570)));

    private static Facts NextFacts(Random random) => new(
        random.Pick(Enum.GetValues<Severity>()), (Platforms)random.Next(8), NextTime(random), NextTime(random).ToUniversalTime(),
        Noon.UtcDateTime.AddTicks(random.Next()), random.Pick(DateTime.MinValue, DateTime.MaxValue, Precise.DateTime),
        random.Pick(DateOnly.MinValue, DateOnly.MaxValue, new DateOnly(2024, 2, 29)),
        random.Pick(TimeOnly.MinValue, TimeOnly.MaxValue, new TimeOnly(9, 30, 0, 120)),
        random.Pick(0m, 1.10m, -1234567.8901m), random.Pick(0.1, 1e15, 5e-324, random.NextDouble()),
        random.Pick(0.1f, 1e30f, random.NextSingle()), random.Pick(long.MinValue, long.MaxValue, 0),
        [.. Enumerable.Range(0, random.Next(100)).Select(_ => (byte)random.Next(256))], random.Pick('A', 'é'),
        new Uri("https://example.org/bug"));
}
