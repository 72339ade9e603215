/** The few connections that effects are recorded on. However many tools run at once, they leave the server room. */

import { connect } from "./connecting.mjs";

/** @typedef {import("./connecting.mjs").Connection} Connection */

const MAX_CONNECTIONS = 4;

/** @type {Map<string, RecordingPool>} */
const pools = new Map();

/** @param {string} dsn */
export function poolFor(dsn) {
  // The PG* variables fill in what the string leaves out, so they too decide which database this is.
  const key = JSON.stringify([dsn, Object.keys(process.env).map((name) => name.startsWith("PG") && process.env[name])]);
  const pool = pools.get(key) ?? new RecordingPool(dsn);
  pools.set(key, pool);
  return pool;
}

class RecordingPool {
  #dsn;
  #busy = 0;
  /** @type {((value?: unknown) => void)[]} */
  #waiting = [];
  /** @type {Map<Connection, NodeJS.Timeout>} */
  #idle = new Map();

  /** @param {string} dsn */
  constructor(dsn) {
    this.#dsn = dsn;
  }

  /**
   * Run one query in a transaction that `begin` opens, and return its rows.
   * @param {string} begin
   * @param {string} query
   * @param {unknown[]} values
   */
  async transaction(begin, query, values) {
    if (this.#busy < MAX_CONNECTIONS) this.#busy++;
    else await new Promise((resume) => this.#waiting.push(resume));
    try {
      const connection = await this.#begin(begin);
      const rows = await queryOrEnd(connection, query, values);
      await queryOrEnd(connection, "COMMIT");
      this.#keep(connection);
      return rows;
    } finally {
      const next = this.#waiting.shift();
      if (next) next();
      else this.#busy--;
    }
  }

  /**
   * A kept connection may have been cut meanwhile. This finds out while a retry cannot record anything twice.
   * @param {string} begin
   * @returns {Promise<Connection>}
   */
  async #begin(begin) {
    const [kept] = this.#idle.keys();
    if (kept) {
      clearTimeout(this.#idle.get(kept));
      this.#idle.delete(kept);
    }
    const connection = kept ?? (await connect(this.#dsn));
    try {
      await queryOrEnd(connection, begin);
      return connection;
    } catch (error) {
      if (kept) return this.#begin(begin);
      throw error;
    }
  }

  /** @param {Connection} connection */
  #keep(connection) {
    const expire = () => {
      this.#idle.delete(connection);
      connection.end().catch(() => {});
    };
    this.#idle.set(connection, setTimeout(expire, connection.idleSeconds * 1000).unref());
  }
}

/**
 * @param {Connection} connection
 * @param {string} text
 * @param {unknown[]} values
 */
async function queryOrEnd(connection, text, values = []) {
  try {
    return await connection.query(text, values);
  } catch (error) {
    await connection.end();
    throw error;
  }
}
