/** Tag the transactions of postgres.js. A statement with parameters that is in no transaction is given one. */

import { command, divert, prefixTag, sendBegin, senderOf, settleAfter, textOf } from "./postgres-queries.mjs";
import * as tagging from "./tagging.mjs";

/** @typedef {import("./scope.mjs").Tag} Tag */
/** @typedef {import("./postgres-queries.mjs").Sql} Sql */
/** @typedef {import("./postgres-queries.mjs").Query} Query */
/**
 * Send a query in a transaction of its own, which ends once the query has its outcome.
 * @typedef {(query: Query, tag: Tag, outcome: Promise<unknown>) => Promise<void>} Enclose
 */

const ATTACHED = Symbol.for("gmonk.attached");
const MAY_BEGIN = tagging.hasStatement("begin|start");
/** Both are the same instant only in a transaction's first statement. */
const IS_IN_TRANSACTION = "SELECT WHERE pg_catalog.now() <> pg_catalog.statement_timestamp()";

/** @param {Sql} sql */
export function attachPostgres(sql) {
  if (sql[ATTACHED]) return;
  sql[ATTACHED] = true;
  const { begin, reserve } = sql;

  /** @type {Enclose} */
  const encloseByBegin = (query, tag, outcome) =>
    begin(async (/** @type {Sql} */ transaction) => {
      const tagged = command(transaction, tagging.setLocal(tag));
      senderOf(transaction)(query);
      await Promise.all([tagged, outcome]).catch((error) => {
        // Version 3 ends the process if it is made to roll back on a lost connection. begin() fails by itself then.
        if (isLost(error)) return new Promise(() => {});
        throw error;
      });
    });

  /** @type {Enclose} */
  const encloseByReserving = async (...args) => {
    const reserved = await reserve();
    await encloseByHand(reserved)(...args).finally(reserved.release);
  };
  const enclose = canBegin(sql) ? encloseByBegin : encloseByReserving;

  if (sql.options.max === 1) {
    // With one connection, postgres.js lets the caller send BEGIN as a statement.
    const session = new PostgresSession(sql, enclose, true);
    divert(sql, session.route);
  } else {
    divert(sql, (query, tag) => void sendOutsideTransaction(sql, query, tag, enclose));
  }

  sql.begin = (/** @type {unknown[]} */ ...args) => begin(...withScopesAttached(args, new tagging.SentTag()));
  sql.reserve = () => {
    const reserving = reserve();
    return Object.assign(reserving.then(attachReserved), reserving); // version 4 hangs cancel() on the promise
  };
}

/**
 * Version 3's begin() does not work with pipelining switched off, as it often is for a pooler.
 * @param {Sql} sql
 */
function canBegin(sql) {
  return sql.options.max_pipeline > 0;
}

/** @param {{ severity?: string, code?: string }} error */
function isLost(error) {
  return error?.severity === "FATAL" || /^(CONNECTION_\w+|ECONNRESET|EPIPE|ETIMEDOUT)$/.test(error?.code ?? "");
}

/**
 * @param {Sql} sql
 * @param {Query} query
 * @param {Tag | undefined} tag
 * @param {Enclose} enclose
 * @returns {Promise<void> | void} A promise if the connection is not free for the next query yet.
 */
function sendOutsideTransaction(sql, query, tag, enclose) {
  if (tag && query.options.onexecute && canBegin(sql)) return sendBegin(sql, query);
  const text = tag ? textOf(query) : "";
  if (!tag || query.onlyDescribe || tagging.standsAlone(text)) return senderOf(sql)(query);
  if (!query.options.simple) return settleAfter(query, (outcome) => enclose(query, tag, outcome));
  prefixTag(query, tag);
  const sent = new tagging.SentTag();
  sent.carries(tag);
  sent.ran(text);
  return senderOf(sql)(query);
}

/**
 * @param {Sql} sql
 * @param {Query} query
 * @param {Tag | undefined} tag
 * @param {tagging.SentTag} sent
 */
function sendInTransaction(sql, query, tag, sent) {
  const text = textOf(query);
  if (sent.lacks(tag) && !tagging.standsAlone(text)) {
    // If this fails, so does the transaction, and the caller learns it from their own query.
    command(sql, tagging.setLocal(tag)).catch(() => {});
    sent.carries(tag);
  }
  sent.ran(text);
  senderOf(sql)(query);
}

/**
 * The arguments of begin() or savepoint(), with the `sql` that their callback is given attached.
 * @param {any[]} args
 * @param {tagging.SentTag} sent
 * @returns {any[]}
 */
function withScopesAttached(args, sent) {
  // savepoint`...` is short for savepoint((sql) => sql`...`).
  if (Array.isArray(args[0]?.raw)) return withScopesAttached([(/** @type {Sql} */ sql) => sql(...args)], sent);
  const work = args.at(-1);
  return args.with(-1, (/** @type {Sql} */ sql) => {
    divert(sql, (query, tag) => sendInTransaction(sql, query, tag, sent));
    for (const name of ["savepoint", "begin"].filter((name) => sql[name])) {
      const nest = sql[name];
      sql[name] = (/** @type {unknown[]} */ ...args) =>
        nest(...withScopesAttached(args, sent)).finally(() => sent.mayBeLost());
    }
    return work(sql);
  });
}

/**
 * @param {Sql} sql A reserved connection.
 * @returns {Enclose}
 */
function encloseByHand(sql) {
  return async (query, tag, outcome) => {
    const begun = command(sql, `BEGIN;${tagging.setLocal(tag)}`);
    senderOf(sql)(query);
    await Promise.all([begun, outcome]).catch(async (error) => {
      if (!isLost(error)) await command(sql, "ROLLBACK").catch(() => {});
      throw error;
    });
    await command(sql, "COMMIT");
  };
}

/** @param {Sql} sql */
function attachReserved(sql) {
  const session = new PostgresSession(sql, encloseByHand(sql), false);
  divert(sql, session.route);
  const release = sql.release;
  sql.release = () => session.inTurn(release);
  return sql;
}

/** One connection on which the caller may open transactions by hand. postgres.js does not say whether one is open. */
class PostgresSession {
  #sql;
  #enclose;
  #mayBeOpen;
  #sent = new tagging.SentTag();
  /** @type {Promise<void> | undefined} */
  #last;

  /**
   * @param {Sql} sql
   * @param {Enclose} enclose
   * @param {boolean} mayBeOpen
   */
  constructor(sql, enclose, mayBeOpen) {
    this.#sql = sql;
    this.#enclose = enclose;
    this.#mayBeOpen = mayBeOpen;
  }

  /** @type {import("./postgres-queries.mjs").Route} */
  route = (query, tag) => {
    // Version 3 sends the BEGIN of begin() as a query, and the one whose turn it is may be waiting for that.
    if (query.options.onexecute) sendOutsideTransaction(this.#sql, query, tag, this.#enclose);
    else this.inTurn(() => this.#send(query, tag));
  };

  /**
   * Nobody else's query may slip into a transaction that was opened for one statement.
   * @param {() => Promise<void> | void} work
   */
  inTurn(work) {
    const done = this.#last ? this.#last.then(work) : work();
    if (!done) return;
    const last = (this.#last = done.finally(() => {
      if (this.#last === last) this.#last = undefined;
    }));
  }

  /**
   * @param {Query} query
   * @param {Tag | undefined} tag
   */
  #send(query, tag) {
    const text = textOf(query);
    if (this.#mayBeOpen && (tag || this.#sent.lacks(tag)) && !tagging.standsAlone(text)) return this.#ask(query, tag);
    this.#sent.ran(text);
    if (MAY_BEGIN.test(text)) {
      this.#mayBeOpen = true;
      // A string may leave its tag in an open transaction, or not. Either way the next statement sends its own.
      if (tag) this.#sent.carries(tag);
      this.#sent.mayBeLost();
    }
    return sendOutsideTransaction(this.#sql, query, tag, this.#enclose);
  }

  /**
   * Ask the server whether a transaction is open, and then send the query in the way that suits.
   * @param {Query} query
   * @param {Tag | undefined} tag
   * @returns {Promise<void>}
   */
  async #ask(query, tag) {
    try {
      this.#mayBeOpen = (await command(this.#sql, IS_IN_TRANSACTION)).count > 0;
    } catch (error) {
      // In a failed transaction the query gets the same error, unless it begins by rolling back.
      if (/** @type {{ code?: string }} */ (error).code !== "25P02") return query.reject(error);
    }
    if (this.#mayBeOpen) return sendInTransaction(this.#sql, query, tag, this.#sent);
    this.#sent = new tagging.SentTag();
    return this.#send(query, tag);
  }
}
