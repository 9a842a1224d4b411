// A document with every type that has a JSON format of its own, and every column that Marten can give it.
// t/document_same_objects.pl has the same projection as rules.

using System.Text.Json.Serialization;
using JasperFx;
using JasperFx.Events;
using Marten.Events.Aggregation;

namespace Bugs;

public enum Severity { Low, High, Critical }

[Flags]
public enum Platforms { None = 0, Linux = 1, Mac = 2, Windows = 4 }

[JsonDerivedType(typeof(Link), "link"), JsonDerivedType(typeof(Photo), "photo")]
public abstract record Attachment;
public record Link(Uri Url) : Attachment;
public record Photo(byte[] Bytes, DateTimeOffset Taken) : Attachment;

public record Place(string City, DateTimeOffset Since, string Floor);
public record Step(int Number, string Text, TimeSpan Took);

public record Facts(
    Severity Severity, Platforms Platforms, DateTimeOffset Seen, DateTimeOffset Until, DateTime Utc, DateTime Wall,
    DateOnly Day, TimeOnly Hour, decimal Cost, double Score, float Ratio, long Big, byte[] Dump, char Grade, Uri Page);

public record Reported(string Title, Guid Reporter, bool Crashed, Place Place, IReadOnlyList<Step> Steps, Facts Facts);
public record Revised(Facts Facts);
public record Released(string Label);
public record Worked(TimeSpan Time, decimal Cost);
public record Scheduled(int Hours);
public record Relocated(string City);
public record Tagged(string Tag);
public record Reminded(DateTimeOffset At);
public record Attached(Attachment Attachment);
public record StepWritten(Step Step);
public record StepReworded(int Number, string Text);
public record StepDropped(int Number);
public record Dismissed;

public class Bug
{
    [Identity]
    public Guid BugId { get; set; }
    public string? Version { get; set; }
    public string Title { get; set; } = "";
    public Guid Reporter { get; set; }
    public Severity Severity { get; set; }
    public Platforms Platforms { get; set; }
    public DateTimeOffset Seen { get; set; }
    public DateTimeOffset Until { get; set; }
    public DateTime Utc { get; set; }
    public DateTime Wall { get; set; }
    public DateOnly Day { get; set; }
    public TimeOnly Hour { get; set; }
    public decimal Cost { get; set; }
    public double Score { get; set; }
    public float Ratio { get; set; }
    public long Big { get; set; }
    public byte[]? Dump { get; set; }
    public char Grade { get; set; }
    public Uri? Page { get; set; }
    public TimeSpan Spent { get; set; }
    public DateTimeOffset? Due { get; set; }
    public DateTime? DueUtc { get; set; }
    public DateOnly? DueDay { get; set; }
    public TimeOnly? DueHour { get; set; }
    public Place? Place { get; set; }
    public string[] Tags { get; set; } = [];
    public List<DateTimeOffset> Reminders { get; set; } = [];
    public List<Attachment> Attachments { get; set; } = [];
    public IReadOnlyList<Step> Steps { get; set; } = [];
    public Dictionary<string, int> Votes { get; set; } = [];
}

public class Crash : Bug;

public partial class BugProjection : SingleStreamProjection<Bug, Guid>
{
    public override Bug? Evolve(Bug? snapshot, Guid id, IEvent e)
    {
        var bug = snapshot;

        if (e.Data is Reported reported)
        {
            bug ??= reported.Crashed ? new Crash() : new Bug();
            (bug.BugId, bug.Title, bug.Reporter) = (id, reported.Title, reported.Reporter);
            (bug.Place, bug.Steps) = (reported.Place, reported.Steps);
            Take(bug, reported.Facts);
        }
        if (bug == null || e.Data is Dismissed)
        {
            return null;
        }

        switch (e.Data)
        {
            case Revised revised:
                Take(bug, revised.Facts);
                break;
            case Released released:
                bug.Version = released.Label;
                break;
            case Worked worked:
                bug.Spent += worked.Time;
                bug.Cost += worked.Cost;
                break;
            case Scheduled scheduled:
                var due = e.Timestamp.ToUniversalTime().AddHours(scheduled.Hours);
                (bug.Due, bug.DueUtc) = (due, due.UtcDateTime);
                (bug.DueDay, bug.DueHour) = (DateOnly.FromDateTime(due.DateTime), TimeOnly.FromDateTime(due.DateTime));
                break;
            case Relocated relocated:
                bug.Place = bug.Place! with { City = relocated.City };
                break;
            case Tagged tagged:
                bug.Tags = [.. bug.Tags, tagged.Tag];
                bug.Votes[tagged.Tag] = bug.Votes.GetValueOrDefault(tagged.Tag) + 1;
                break;
            case Reminded reminded:
                bug.Reminders.Add(reminded.At);
                break;
            case Attached attached:
                bug.Attachments.Add(attached.Attachment);
                break;
            case StepWritten(var step):
                bug.Steps = bug.Steps.Any(old => old.Number == step.Number)
                    ? bug.Steps.Select(old => old.Number == step.Number ? step : old).ToList()
                    : bug.Steps.Append(step).ToList();
                break;
            case StepReworded(var number, var text):
                bug.Steps = bug.Steps.Select(old => old.Number == number ? old with { Text = text } : old).ToList();
                break;
            case StepDropped(var number):
                bug.Steps = bug.Steps.Where(old => old.Number != number).ToList();
                break;
        }
        return bug;
    }

    private static void Take(Bug bug, Facts facts) =>
        (bug.Severity, bug.Platforms, bug.Seen, bug.Until, bug.Utc, bug.Wall, bug.Day, bug.Hour,
            bug.Cost, bug.Score, bug.Ratio, bug.Big, bug.Dump, bug.Grade, bug.Page) = facts;
}
