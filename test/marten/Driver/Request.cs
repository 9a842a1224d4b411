using System.Text.Json;

namespace Driver;

/// <summary>A command and its arguments. Each command reads the few that it needs.</summary>
public record Request(int Application, string Command)
{
    public Settings? Settings { get; init; }
    public Load? Load { get; init; }
    public string? Tenant { get; init; }
    public Guid Stream { get; init; }
    public string Name { get; init; } = "";
    public NewEvent[] Events { get; init; } = [];
    public Dictionary<string, string> Suffixes { get; init; } = [];
    public long Version { get; init; }
    public bool Revives { get; init; }
    public double Seconds { get; init; } = 20;
}

/// <summary>An event, by the name of its class.</summary>
public record NewEvent(string Type, JsonElement Data)
{
    public object Build() => Data.Deserialize(System.Type.GetType($"Bank.{Type}", true)!, JsonSerializerOptions.Web)!;
}
