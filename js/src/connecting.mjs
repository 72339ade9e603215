/** Open one connection with the driver that the user's project has, since this package brings none. */

import { GmonkError } from "./errors.mjs";

const CONNECT_TIMEOUT_SECONDS = 10;
const KEYWORD = /\s*(\w+)\s*=\s*(?:'((?:[^'\\]|\\.)*)'|((?:[^\s'\\]|\\.)(?:[^\s\\]|\\.)*))\s*/gsy;
const URL_PARAMETER = /^(host|port|ssl(mode|rootcert|cert|key)|options|application_name|connect_timeout)$/;

/**
 * @typedef {object} Connection
 * @property {(text: string, values: any[]) => Promise<Record<string, unknown>[]>} query
 * @property {() => Promise<void>} end
 * @property {number} idleSeconds How long it may be kept for the next call.
 */

/**
 * @param {string} dsn A URL, or libpq's keywords as in "host=db dbname=shop". The PG* variables fill in the rest.
 * @returns {Promise<Connection>}
 */
export async function connect(dsn) {
  const url = /^postgres(ql)?:\/\//.test(dsn) ? dsn : urlOfKeywords(dsn);

  const pg = await import("pg").catch(unlessMissing);
  if (pg) {
    const connectionTimeoutMillis = CONNECT_TIMEOUT_SECONDS * 1000;
    const client = new pg.default.Client({ connectionString: url, connectionTimeoutMillis });
    client.on("error", () => {}); // the query in progress fails with it too
    await client.connect();
    const socket = /** @type {import("node:net").Socket} */ (client.connection.stream);
    /** @type {Connection["query"]} */
    const query = async (text, values) => {
      socket.ref();
      const { rows } = await client.query(text, values);
      socket.unref(); // while it is idle, it does not keep the process alive
      return rows;
    };
    const end = () => {
      socket.ref();
      return client.end();
    };
    return { query, end, idleSeconds: 30 };
  }

  const postgres = await import("postgres").catch(unlessMissing);
  if (postgres) {
    const { rest, ...address } = splitAddress(url);
    const options = { max: 1, prepare: false, fetch_types: false, connect_timeout: CONNECT_TIMEOUT_SECONDS };
    const sql = postgres.default(rest, { ...address, ...options });
    // An idle connection of postgres.js keeps the process alive, so it is not kept for long.
    const idleSeconds = 0.2;
    return { query: (text, values) => sql.unsafe(text, values), end: () => sql.end({ timeout: 1 }), idleSeconds };
  }
  throw new GmonkError("neither pg nor postgres is installed");
}

/** @param {NodeJS.ErrnoException} error */
function unlessMissing(error) {
  if (error.code !== "ERR_MODULE_NOT_FOUND") throw error;
}

/**
 * postgres.js 3 takes a socket's folder only as an option, and not from a URL such as postgresql:///shop?host=/tmp.
 * @param {string} url
 */
function splitAddress(url) {
  const [base = "", query] = url.split(/\?(.*)/s);
  const parameters = new URLSearchParams(query);
  const [host, port] = [parameters.get("host") || undefined, Number(parameters.get("port")) || undefined];
  for (const name of ["host", "port"]) parameters.delete(name);
  // A user with no host is not a valid URL, so one is written in, which the option overrides.
  const rest = `${base.replace("@/", "@localhost/")}?${parameters}`;
  return { rest, host: host ?? (base.includes("@/") ? process.env.PGHOST : undefined), port };
}

/**
 * Both drivers read only URLs.
 * @param {string} dsn
 */
function urlOfKeywords(dsn) {
  // The message does not quote the string, which may hold a password.
  if (dsn.replace(KEYWORD, "").trim()) throw new GmonkError("the connection string is malformed");
  const pairs = [...dsn.matchAll(KEYWORD)].map(([, name, quoted, bare]) => [
    name,
    (quoted ?? bare ?? "").replace(/\\(.)/gs, "$1"),
  ]);
  /** @type {Record<string, string>} */
  const keywords = Object.fromEntries(pairs);
  const { user, password, dbname, ...others } = keywords;
  const unknown = Object.keys(others).find((name) => !URL_PARAMETER.test(name));
  if (unknown) throw new GmonkError(`the connection string has ${unknown}, which Node's drivers do not support`);

  const encode = (text = "") => encodeURIComponent(text);
  const query = Object.entries(others).map(([name, value]) => `${name}=${encode(value)}`);
  return `postgresql://${encode(user)}:${encode(password)}@/${encode(dbname)}?${query.join("&")}`;
}
