import assert from "node:assert/strict";
import { it } from "node:test";

import { PrismaPg } from "@prisma/adapter-pg";
import { PrismaClient } from "@prisma/client";
import pg from "pg";

import { attach, run, step } from "../src/index.mjs";
import { assertKeptApart, assertSeen, url } from "./witness.mjs";

function open(t) {
  const pool = new pg.Pool({ connectionString: url, max: 3 });
  const prisma = attach(attach(new PrismaClient({ adapter: new PrismaPg(pool, { disposeExternalPool: true }) })));
  t.after(() => prisma.$disconnect());
  return prisma;
}

for (const [kind, write] of Object.entries({
  statements: (prisma, n) => prisma.seen.create({ data: { n } }).then(),
  "raw statements": (prisma, n) => prisma.$executeRaw`INSERT INTO seen (n) VALUES (${n})`.then(),
  "interactive transactions": (prisma, n) => prisma.$transaction((tx) => tx.seen.create({ data: { n } })),
  "transactions of one query": (prisma, n) => prisma.$transaction([prisma.seen.create({ data: { n } })]),
  "transactions of several": (prisma, n) =>
    prisma.$transaction([prisma.seen.count(), prisma.seen.create({ data: { n } })]),
})) {
  it(`keeps apart ${kind} that begin in one tick`, (t) => {
    const prisma = open(t);
    return assertKeptApart(run, (n) => write(prisma, n), 12);
  });
}

it("follows steps within a transaction of an extended client", async (t) => {
  const prisma = attach(open(t).$extends({}));
  const create = (tx, label, n) => step(label, () => tx.seen.create({ data: { n } }));
  await run("r1", () => prisma.$transaction((tx) => Promise.all([create(tx, "a", 1), create(tx, "b", 2)])));
  await assertSeen({ 1: "r1 a", 2: "r1 b" }, "run || ' ' || step");
});

it("refuses a client whose pool it cannot reach", () => {
  const prisma = new PrismaClient({ adapter: new PrismaPg({ connectionString: url }) });
  assert.throws(() => attach(prisma), /new PrismaPg\(pool\)/);
});
