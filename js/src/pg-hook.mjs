/**
 * Tag the transactions of node-postgres in the round trips that they make anyway.
 *
 * The tag goes just ahead of a statement: in the same string under the simple protocol, and before the same Sync under
 * the extended one. Either way the two share a transaction, even where the caller has opened none.
 */

import { bindTag, currentTag } from "./scope.mjs";
import * as tagging from "./tagging.mjs";

/** @typedef {import("./scope.mjs").Tag} Tag */

/**
 * What pg calls a submittable: a Query, a cursor or a COPY stream. The client hands it the server's messages.
 * @typedef {object} Submittable
 * @property {string} [name]
 * @property {string} [text]
 * @property {{ text: string }} [cursor]
 * @property {(...args: any[]) => void} [callback]
 * @property {(connection: any) => unknown} submit
 * @property {(...args: any[]) => void} handleDataRow
 * @property {(...args: any[]) => void} handleCommandComplete
 * @property {(error: any, connection: any) => void} handleError
 */

const ATTACHED = Symbol.for("gmonk.attached");
const ROLLS_BACK = tagging.startsWith("rollback|abort");
// pg-copy-streams reads the socket itself during COPY TO, and fails on any answer but the COPY's.
const COPIES_OUT = tagging.startsWith(String.raw`copy\b.*\bto\s+stdout`);

/** @param {any} pool */
export function attachPool(pool) {
  if (pool[ATTACHED]) return;
  pool[ATTACHED] = true;
  pool._clients.forEach(attachClient);
  pool.prependListener("connect", attachClient);
  pool.newClient = bindTag(undefined, pool.newClient); // It also connects for a waiting caller, when a client is lost.
  connectOutsideRuns(pool);
}

/**
 * A connection outlives the run that needed it, so its events, such as notifications, belong to no run. The callback,
 * which pool.query() uses too, stays in the caller's run although another caller's release may set it off.
 * @param {any} poolOrClient
 */
function connectOutsideRuns(poolOrClient) {
  const connect = bindTag(undefined, poolOrClient.connect);
  poolOrClient.connect = (/** @type {(() => void) | undefined} */ callback) =>
    connect.call(poolOrClient, callback && bindTag(currentTag(), callback));
}

/** @param {any} client */
export function attachClient(client) {
  if (client[ATTACHED]) return;
  client[ATTACHED] = true;
  connectOutsideRuns(client);
  const session = new PgSession(client);
  const send = client.query.bind(client);

  client.query = (/** @type {any} */ config, /** @type {any[]} */ ...rest) => {
    if (!config) return send(config, ...rest);
    const tag = currentTag();
    const args = rest.map((each) => (typeof each === "function" ? bindTag(tag, each) : each));
    const isSubmittable = typeof config.submit === "function";
    /** @type {Submittable} */
    const query = isSubmittable
      ? config
      : Object.assign(new client.constructor.Query(config, ...args), { query_timeout: config.query_timeout });
    session.prepare(query, tag);
    if (isSubmittable) return send(query, ...args);
    if (query.callback) return void send(query);
    return new Promise((resolve, reject) => {
      query.callback = (error, result) => (error ? reject(error) : resolve(result));
      send(query);
    }).catch((error) => {
      Error.captureStackTrace(error); // as pg does, so that the stack leads to the caller and not to the socket
      throw error;
    });
  };
}

class PgSession {
  #client;
  #sent = new tagging.SentTag();
  #failed = false;

  /** @param {any} client */
  constructor(client) {
    this.#client = client;
    client.connection.prependListener("readyForQuery", (/** @type {{ status: string }} */ { status }) => {
      if (client.pipeline) return; // later statements have been sent already, so the status is out of date
      this.#failed = status === "E";
      if (status === "I") this.#sent = new tagging.SentTag();
    });
  }

  /**
   * The tag is the caller's, but whether to send it is known only when the query's turn comes.
   * @param {Submittable} query
   * @param {Tag | undefined} tag
   */
  prepare(query, tag) {
    if (typeof query.callback === "function") query.callback = bindTag(tag, query.callback);
    const submit = query.submit;
    query.submit = (connection) => {
      query.submit = submit;
      const text = String(query.text ?? query.cursor?.text ?? "");
      const refusal = this.#needs(tag, text)
        ? submitBehindTag(query, connection, tag, () => this.#sent.carries(tag))
        : query.submit(connection);
      this.#sent.ran(text);
      return refusal;
    };
  }

  /**
   * @param {Tag | undefined} tag
   * @param {string} text
   */
  #needs(tag, text) {
    const lacking = this.#sent.lacks(tag) || (tag && this.#client.pipeline);
    return lacking && !this.#failed && !tagging.standsAlone(text) && !ROLLS_BACK.test(text) && !COPIES_OUT.test(text);
  }
}

/**
 * The tag is written only once the query writes its own first message. Were the query to refuse its arguments instead,
 * a tag with no Sync behind it would pass to the next caller's statement.
 * @param {Submittable} query
 * @param {any} connection
 * @param {Tag | undefined} tag
 * @param {() => void} onSent
 */
function submitBehindTag(query, connection, tag, onSent) {
  const methods = { query: connection.query, parse: connection.parse, bind: connection.bind };
  let answers = 0;
  let prefix = "";
  connection.query = (/** @type {string} */ text) => {
    Object.assign(connection, methods);
    [answers, prefix] = [tagging.SET_LOCAL_RESULTS, tagging.setLocal(tag)];
    connection.query(prefix + text);
  };
  for (const method of ["parse", "bind"]) {
    connection[method] = (/** @type {unknown[]} */ ...args) => {
      Object.assign(connection, methods);
      answers = 1;
      connection.parse({ text: tagging.SET_CONFIG });
      connection.bind({ values: tagging.valuesOf(tag) });
      connection.execute({});
      connection[method](...args);
    };
  }
  try {
    return query.submit(connection);
  } finally {
    Object.assign(connection, methods);
    if (answers) {
      onSent();
      hideAnswers(query, answers, prefix);
    }
  }
}

/**
 * Keep the results of the first `count` commands, which set the tag, from the query.
 * @param {Submittable} query
 * @param {number} count
 * @param {string} prefix
 */
function hideAnswers(query, count, prefix) {
  const { name, handleDataRow, handleCommandComplete, handleError } = query;
  const reveal = () => Object.assign(query, { name, handleDataRow, handleCommandComplete });
  query.name = undefined; // or pg would take the tag's ParseComplete for that of the named statement
  query.handleDataRow = () => {};
  query.handleCommandComplete = () => --count || reveal();
  query.handleError = (error, connection) => {
    // An error that the client made, such as a timeout, has no severity, and the tag's answers are still to come.
    if (count && error.severity) {
      if (name) delete connection.submittedNamedStatements?.[name];
      reveal();
    }
    tagging.correctPosition(error, prefix);
    handleError.call(query, error, connection);
  };
}
