// A Marten application under remote control. Each line of standard input is a JSON Request, and
// is answered by one line: {"result": ...} or {"error": "..."}. One process serves a whole test
// file, since starting Marten takes seconds.

using System.Text.Json;
using Driver;

var replies = Console.Out;
Console.SetOut(Console.Error);

var protocol = new JsonSerializerOptions
{
    PropertyNamingPolicy = JsonNamingPolicy.SnakeCaseLower,
    UnmappedMemberHandling = System.Text.Json.Serialization.JsonUnmappedMemberHandling.Disallow,
    NumberHandling = System.Text.Json.Serialization.JsonNumberHandling.AllowReadingFromString,
};
var applications = new Dictionary<int, Application>();

while (Console.ReadLine() is { } line)
{
    object reply;
    try
    {
        reply = new { Result = await Serve(JsonSerializer.Deserialize<Request>(line, protocol)!) };
    }
    catch (Exception e)
    {
        reply = new { Error = e.ToString() };
    }
    replies.WriteLine(JsonSerializer.Serialize(reply, protocol));
}

async Task<object?> Serve(Request request)
{
    switch (request.Command)
    {
        case "start":
            applications.Add(request.Application, await Application.Start(request.Settings!));
            return null;
        case "stop":
            applications.Remove(request.Application, out var application);
            await application!.DisposeAsync();
            return null;
        default:
            return await Commands.Run(applications[request.Application], request);
    }
}
