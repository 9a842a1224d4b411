using System.Buffers;
using System.Data.Common;
using System.Text;
using Marten;
using Newtonsoft.Json;
using Newtonsoft.Json.Converters;
using Newtonsoft.Json.Serialization;
using Npgsql;
using NpgsqlTypes;
using Weasel.Core;

namespace Driver;

/// <summary>Json.NET with the settings that UseNewtonsoftForSerialization() gives it, without that package.</summary>
public sealed class NewtonsoftSerializer(EnumStorage enums, Casing casing) : Marten.ISerializer
{
    private readonly DefaultContractResolver _names = new()
    {
        NamingStrategy = casing switch
        {
            Casing.CamelCase => new CamelCaseNamingStrategy(true, true),
            Casing.SnakeCase => new SnakeCaseNamingStrategy(true, true),
            _ => null,
        },
    };

    public EnumStorage EnumStorage => enums;
    public Casing Casing => casing;
    public ValueCasting ValueCasting => ValueCasting.Relaxed;

    public string ToJson(object? value) => JsonConvert.SerializeObject(value, With(TypeNameHandling.Auto));
    public string ToCleanJson(object? value) => JsonConvert.SerializeObject(value, With(TypeNameHandling.None));
    public string ToJsonWithTypes(object value) => JsonConvert.SerializeObject(value, With(TypeNameHandling.Objects));
    public void WriteTo(IBufferWriter<byte> writer, object? value) => Encoding.UTF8.GetBytes(ToJson(value), writer);
    public void WriteToCleanJson(IBufferWriter<byte> writer, object? value) => Encoding.UTF8.GetBytes(ToCleanJson(value), writer);
    public void WriteToJsonWithTypes(IBufferWriter<byte> writer, object value) => Encoding.UTF8.GetBytes(ToJsonWithTypes(value), writer);

    public void WriteToParameter(NpgsqlParameter parameter, object? value) =>
        (parameter.NpgsqlDbType, parameter.Value) = (NpgsqlDbType.Jsonb, value == null ? DBNull.Value : ToJson(value));

    public object FromJson(Type type, Stream stream) => Read(type, new StreamReader(stream).ReadToEnd().TrimStart('\u0001'));
    public object FromJson(Type type, DbDataReader reader, int index) => Read(type, reader.GetString(index));
    public T FromJson<T>(Stream stream) => (T)FromJson(typeof(T), stream);
    public T FromJson<T>(DbDataReader reader, int index) => (T)FromJson(typeof(T), reader, index);
    public ValueTask<object> FromJsonAsync(Type type, Stream stream, CancellationToken token) => new(FromJson(type, stream));
    public ValueTask<T> FromJsonAsync<T>(Stream stream, CancellationToken token) => new(FromJson<T>(stream));
    public ValueTask<T> FromJsonAsync<T>(DbDataReader reader, int index, CancellationToken token) => new(FromJson<T>(reader, index));

    public ValueTask<object> FromJsonAsync(Type type, DbDataReader reader, int index, CancellationToken token) =>
        new(FromJson(type, reader, index));

    private object Read(Type type, string json) => JsonConvert.DeserializeObject(json, type, With(TypeNameHandling.Auto))!;

    private JsonSerializerSettings With(TypeNameHandling typeNames) => new()
    {
        TypeNameHandling = typeNames,
        MetadataPropertyHandling = MetadataPropertyHandling.ReadAhead,
        ContractResolver = _names,
        Converters = enums == EnumStorage.AsString ? [new StringEnumConverter()] : [],
    };
}
