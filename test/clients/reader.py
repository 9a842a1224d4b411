"""usage: reader.py CONNINFO CONSUMER

Reads a consumer with psycopg until it is killed. docs/consumers.md shows consume().
"""

import sys

import psycopg
from psycopg.rows import namedtuple_row


# begin manual
def consume(conn, name, handle):
    while True:
        with conn.transaction():
            events = conn.execute("SELECT * FROM projection_daemon.receive(%s, 100, wait => '5s')", [name])
            for event in events.fetchall():
                try:
                    handle(conn, event)
                except ValueError as error:
                    conn.execute("SELECT projection_daemon.reject(%s, %s, %s)", [name, event.seq_id, str(error)])
                    break
            else:
                conn.execute("SELECT projection_daemon.acknowledge(%s)", [name])
# end manual


def record(conn, event):
    if not conn.execute("SELECT record('psycopg', %s, %s)", [event.seq_id, event.stream_id]).fetchone().record:
        raise ValueError("it is poison")


if __name__ == "__main__":
    # Before 1.21, pgbouncer does not follow prepared statements from one server connection to another.
    connection = psycopg.connect(sys.argv[1], autocommit=True, prepare_threshold=None, row_factory=namedtuple_row)
    consume(connection, sys.argv[2], record)
