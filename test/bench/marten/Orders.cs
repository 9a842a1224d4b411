// Marten's counterpart of lib/Bench/Orders.pm.

using Marten.Events.Aggregation;

namespace Bench;

public record Address(string Street, string City, string Zip, string Country);

public record OrderPlaced(string Customer, Address Address);

public record LineAdded(string Sku, string Name, int Quantity, decimal Price, string AddedBy);

public record QuantityChanged(string Sku, int Quantity);

public record LineRemoved(string Sku);

public record OrderShipped(string Carrier, DateTimeOffset At);

public class Line
{
    public string Sku { get; set; } = "";
    public string Name { get; set; } = "";
    public int Quantity { get; set; }
    public decimal Price { get; set; }
}

public class Order
{
    public Guid Id { get; set; }
    public string Customer { get; set; } = "";
    public Address? Address { get; set; }
    public List<Line> Lines { get; set; } = [];
    public decimal Total { get; set; }
    public string? Carrier { get; set; }
    public DateTimeOffset? ShippedAt { get; set; }
}

public partial class OrderProjection : SingleStreamProjection<Order, Guid>
{
    public static Order Create(OrderPlaced e) => new() { Customer = e.Customer, Address = e.Address };

    public static void Apply(LineAdded e, Order order)
    {
        order.Lines.Add(new Line { Sku = e.Sku, Name = e.Name, Quantity = e.Quantity, Price = e.Price });
        order.Total += e.Quantity * e.Price;
    }

    public static void Apply(QuantityChanged e, Order order)
    {
        var line = order.Lines.Find(line => line.Sku == e.Sku)!;

        order.Total += (e.Quantity - line.Quantity) * line.Price;
        line.Quantity = e.Quantity;
    }

    public static void Apply(LineRemoved e, Order order)
    {
        var line = order.Lines.Find(line => line.Sku == e.Sku)!;

        order.Total -= line.Quantity * line.Price;
        order.Lines.Remove(line);
    }

    public static void Apply(OrderShipped e, Order order) => (order.Carrier, order.ShippedAt) = (e.Carrier, e.At);
}
