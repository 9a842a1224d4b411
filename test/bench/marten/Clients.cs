// The clients of lib/Bench/Consumers.pm: one driver, for a consumer and for PgQ.

using System.Data;
using System.Diagnostics;
using System.Text.Json;
using Npgsql;

namespace Bench;

public static class Clients
{
    /// <summary>For each line of input, reads a backlog. Prints the seconds, the events and the sum of their amounts.</summary>
    public static async Task Drain(string connectionString, string queue)
    {
        await using var connection = new NpgsqlConnection(connectionString);
        connection.Open();
        while (Console.ReadLine() is not null)
        {
            var clock = Stopwatch.StartNew();
            var tally = new Tally();
            while (queue == "pgq" ? TakeFromPgq(connection, tally) : TakeFromConsumer(connection, tally))
            {
            }

            Console.WriteLine($"{clock.Elapsed.TotalSeconds} {tally.Events}|{tally.Amount}");
        }
    }

    /// <summary>Notes in table seen when each event has come into its hands, as the subscription Seen does.</summary>
    public static async Task Follow(string connectionString)
    {
        await using var connection = new NpgsqlConnection(connectionString);
        connection.Open();
        while (true)
        {
            using var transaction = connection.BeginTransaction();
            var numbers = new List<long>();
            using (var rows = Query(connection, "SELECT seq_id, type, data FROM projection_daemon.receive('reader', wait => '5s')"))
            {
                while (rows.Read())
                {
                    numbers.Add(rows.GetInt64(0));
                    Deserialize(rows);
                }
            }

            Scalar(connection, "INSERT INTO seen SELECT '*DEFAULT*', unnest($1), $2", numbers.ToArray(), DateTimeOffset.UtcNow);
            Scalar(connection, "SELECT projection_daemon.acknowledge('reader')");
            transaction.Commit();
        }
    }

    private static bool TakeFromConsumer(NpgsqlConnection connection, Tally tally)
    {
        using var transaction = connection.BeginTransaction();
        tally.Add(Query(connection, "SELECT seq_id, type, data FROM projection_daemon.receive('reader')"));
        var count = (long)Scalar(connection, "SELECT projection_daemon.acknowledge('reader')")!;
        transaction.Commit();
        return count > 0;
    }

    private static bool TakeFromPgq(NpgsqlConnection connection, Tally tally)
    {
        using var transaction = connection.BeginTransaction();
        if (Scalar(connection, "SELECT pgq.next_batch('events', 'reader')") is not long batch)
        {
            return false;
        }

        tally.Add(Query(connection, "SELECT ev_id, ev_type, ev_data FROM pgq.get_batch_events($1)", batch));
        Scalar(connection, "SELECT pgq.finish_batch($1)", batch);
        transaction.Commit();
        return true;
    }

    private static NpgsqlCommand Command(NpgsqlConnection connection, string sql, object[] values)
    {
        var command = new NpgsqlCommand(sql, connection);
        command.Parameters.AddRange(values.Select(value => new NpgsqlParameter { Value = value }).ToArray());
        return command;
    }

    private static NpgsqlDataReader Query(NpgsqlConnection connection, string sql, params object[] values) =>
        Command(connection, sql, values).ExecuteReader(CommandBehavior.SequentialAccess);

    private static object? Scalar(NpgsqlConnection connection, string sql, params object[] values) =>
        Command(connection, sql, values).ExecuteScalar();

    /// <summary>Makes the object that Marten would of a row's type and payload, and returns its amount.</summary>
    private static decimal Deserialize(NpgsqlDataReader row) => row.GetString(1) switch
    {
        "account_opened" => JsonSerializer.Deserialize<AccountOpened>(row.GetString(2))!.Amount,
        "deposited" => JsonSerializer.Deserialize<Deposited>(row.GetString(2))!.Amount,
        _ => JsonSerializer.Deserialize<Withdrawn>(row.GetString(2))!.Amount,
    };

    private sealed class Tally
    {
        public long Events { get; private set; }
        public decimal Amount { get; private set; }

        public void Add(NpgsqlDataReader rows)
        {
            using (rows)
            {
                while (rows.Read())
                {
                    Events++;
                    Amount += Deserialize(rows);
                }
            }
        }
    }
}
