// usage: node emmett.js CONNECTION [ROUNDS]
//
// Lets Emmett create its tables and, given ROUNDS, append to them from four
// writers at once.  One append in five is rolled back after it has drawn its numbers.

import { getPostgreSQLEventStore } from '@event-driven-io/emmett-postgresql';

const [connection, rounds = 0] = process.argv.slice(2);
const refusal = new Error('rolled back');

const store = getPostgreSQLEventStore(connection, {
  projections: [{
    type: 'inline',
    projection: {
      name: 'refuse',
      canHandle: ['Doomed'],
      handle: () => Promise.reject(refusal),
    },
  }],
});

async function write(writer) {
  for (let round = 0; round < rounds; round++) {
    const stream = `${round % 2 ? 'cart' : 'order'}-${writer}`;
    const added = { type: 'Added', data: { amount: round } };
    const doomed = round % 5 === 4 ? [{ type: 'Doomed', data: {} }] : [];

    await store.appendToStream(stream, [added, added, ...doomed]).catch((error) => {
      if (error !== refusal) throw error;
    });
  }
}

async function main() {
  await store.schema.migrate();
  await Promise.all([1, 2, 3, 4].map(write));
  if (rounds > 0) {
    await store.appendToStream('inbox-1', [{ kind: 'Command', type: 'Added', data: { amount: 1000 } }]);
    await store.appendToStream('named', [{ type: 'Named', data: {}, metadata: { messageId: 'not a uuid' } }]);
  }
  await store.close();
}

main();
