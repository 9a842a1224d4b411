// usage: node reader.js CONNECTION CONSUMER
//
// Reads a consumer with pg until it is killed. docs/consumers.md shows consume().

import pg from "pg";

// begin manual
async function consume(client, name, handle) {
  for (;;) {
    await client.query("BEGIN");
    const { rows } = await client.query("SELECT * FROM projection_daemon.receive($1, 100, wait => '5s')", [name]);
    for (const event of rows) {
      await handle(client, event);
    }
    await client.query("SELECT projection_daemon.acknowledge($1)", [name]);
    await client.query("COMMIT");
  }
}
// end manual

function record(client, event) {
  return client.query("SELECT record('pg', $1, $2)", [event.seq_id, event.stream_id]);
}

const [connectionString, name] = process.argv.slice(2);
const client = new pg.Client({ connectionString });

client.connect().then(() => consume(client, name, record));
