/**
 * What the hook for postgres.js does to that library's queries, in versions 3 and 4.
 *
 * postgres.js has no public hook. Each `sql` function, be it the pool's, a transaction's or a reserved connection's,
 * has a private handler, and a query is passed to that when it is first awaited.
 */

import { readFile } from "node:fs/promises";

import { bindTag, currentTag } from "./scope.mjs";
import * as tagging from "./tagging.mjs";

/** @typedef {import("./scope.mjs").Tag} Tag */
/** @typedef {any} Sql */
/** @typedef {any} Query */
/** @typedef {(query: Query, tag: Tag | undefined) => void} Route */

const ROUTE = Symbol.for("gmonk.route");
const ATTACHED = Symbol.for("gmonk.attached");

/**
 * Have every query of `sql` go to `route`, with the tag of the code that awaited it.
 * @param {Sql} sql
 * @param {Route} route
 */
export function divert(sql, route) {
  const sample = sql.unsafe("");
  divertHandling(Object.getPrototypeOf(sample));
  sample.handler[ROUTE] = route;

  const file = sql.file;
  sql.file = (/** @type {string} */ path, /** @type {unknown[]} */ ...rest) => {
    // The file's own handler would pass its text straight to the private one.
    const query = file(path, ...rest);
    query.handler[ROUTE] = async (/** @type {Query} */ query, /** @type {Tag | undefined} */ tag) => {
      try {
        query.strings = [(await readFile(path, "utf8")).replace(/^\ufeff/, "")];
        route(query, tag);
      } catch (error) {
        query.reject(error);
      }
    };
    return query;
  };
}

/** @param {any} prototype */
function divertHandling(prototype) {
  if (prototype[ATTACHED]) return;
  prototype[ATTACHED] = true;
  const handle = prototype.handle;
  /** @this {Query} */
  prototype.handle = function () {
    const route = this.handler[ROUTE];
    if (route && !this.executed) {
      const tag = currentTag();
      this.handler = Object.assign((/** @type {Query} */ query) => {
        for (const name of ["cursorFn", "forEachFn"]) query[name] &&= bindTag(tag, query[name]);
        route(query, tag);
      }, this.handler);
    }
    return handle.call(this);
  };
}

/**
 * The function that sends a query on `sql` with no tag added.
 * @param {Sql} sql
 * @returns {(query: Query) => void}
 */
export function senderOf(sql) {
  const { handler } = sql.unsafe("");
  // Version 3 would wait for ever for the answer to a query that was cancelled while it was held here.
  return (query) => {
    if (!query.cancelled) return void handler(query);
    query.reject(Object.assign(new Error("canceling statement due to user request"), { code: "57014" }));
  };
}

/**
 * Send a command of gmonk's own at once, so that it keeps its place among the caller's queries.
 * @param {Sql} sql
 * @param {string} text
 * @param {object} [options]
 * @returns {Promise<any>}
 */
export function command(sql, text, options = {}) {
  const query = sql.unsafe(text, [], options).raw();
  query.executed = true;
  query.handler(query);
  return query.then();
}

/**
 * Send the BEGIN of version 3's begin(). If that fills a connection's pipeline, version 3 omits to call `onexecute`,
 * which reserves the connection, and the application's queries go into a transaction that nobody will commit. So an
 * empty query goes first, and the BEGIN follows only once that has reserved a connection.
 * @param {Sql} sql
 * @param {Query} begin
 */
export function sendBegin(sql, begin) {
  let isSent = false;
  const onexecute = (/** @type {{ execute: (query: Query) => void }} */ connection) => {
    isSent = true;
    begin.options.onexecute(connection);
    connection.execute(begin);
  };
  command(sql, "", { onexecute }).then(() => isSent || sendBegin(sql, begin), begin.reject);
}

/**
 * A query's text with its fragments filled in and its parameters left out.
 * @param {Query} query
 * @returns {string}
 */
export function textOf(query) {
  if (query.parts) return query.parts.map(textOf).join(";");
  /** @type {string[]} */
  const strings = query.strings;
  const fragment = (/** @type {unknown} */ value) => (value instanceof query.constructor ? textOf(value) : "$");
  return strings.map((text, index) => (index ? fragment(query.args[index - 1]) : "") + text).join("");
}

/**
 * Put the tag at the head of a simple query's own string, and keep its results from the caller.
 * @param {Query} query
 * @param {Tag | undefined} tag
 */
export function prefixTag(query, tag) {
  const prefix = tagging.setLocal(tag);
  const beginsWithSet = tagging.startsWith("set").test(textOf(query));
  const { resolve, reject } = query;
  query.strings = query.strings.with(0, prefix + query.strings[0]);
  query.built = null;
  query.resolve = (/** @type {any} */ answer) => {
    if (!Array.isArray(answer) || "command" in answer) return resolve.call(query, answer);
    // Version 4 has a result for each command. Version 3 starts a new one only at a command that returns rows.
    const leading = "fulfil" in query ? tagging.SET_LOCAL_RESULTS : +(answer[0].command === "SET" && !beginsWithSet);
    const results = answer.slice(leading);
    return resolve.call(query, results.length > 1 ? results : (results[0] ?? answer[0]));
  };
  query.reject = (/** @type {any} */ error) => {
    tagging.correctPosition(error, prefix);
    return reject.call(query, error);
  };
}

/**
 * Keep a query's outcome from its caller until `transaction` has ended, since the commit may still fail.
 * @param {Query} query
 * @param {(outcome: Promise<unknown>) => Promise<unknown>} transaction It sends the query, and awaits the outcome.
 */
export async function settleAfter(query, transaction) {
  const settle = { resolve: query.resolve, reject: query.reject };
  const outcome = new Promise((resolve, reject) => {
    // Accessors, because version 3 replaces both functions at each step through a cursor.
    for (const [name, held] of Object.entries({ resolve, reject })) {
      const set = (/** @type {unknown} */ replacement) => Object.assign(settle, { [name]: replacement });
      Object.defineProperty(query, name, { get: () => held, set, configurable: true });
    }
  });
  outcome.catch(() => {}); // It may fail before the transaction has come to await it.
  // postgres.js answers a stale prepared statement by sending it again, which an aborted transaction would refuse.
  for (const each of query.parts ?? [query]) each.options.prepare = false;
  try {
    await transaction(outcome);
    const result = await outcome;
    settle.resolve.call(query, result);
  } catch (error) {
    settle.reject.call(query, error);
  }
}
