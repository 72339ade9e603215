/** Open one connection with the driver that the user's project has, since this package brings none. */

import { GmonkError } from "./errors.mjs";

const CONNECT_TIMEOUT_SECONDS = 10;
const KEYWORD = /\s*(\w+)\s*=\s*(?:'((?:[^'\\]|\\.)*)'|((?:[^\s'\\]|\\.)(?:[^\s\\]|\\.)*))\s*/gsy;
const URL_PARAMETERS = "sslmode sslrootcert sslcert sslkey options application_name connect_timeout".split(" ");

/**
 * @typedef {object} Connection
 * @property {(text: string, values: any[]) => Promise<Record<string, unknown>[]>} query
 * @property {() => Promise<void>} end
 */

/**
 * @param {string} dsn A URL, or libpq's keywords as in "host=db dbname=shop". The PG* variables fill in the rest.
 * @returns {Promise<Connection>}
 */
export async function connect(dsn) {
  const { url, host } = /^postgres(ql)?:\/\//.test(dsn) ? { url: dsn, host: undefined } : fromKeywords(dsn);

  const pg = await import("pg").catch(unlessMissing);
  if (pg) {
    const connectionTimeoutMillis = CONNECT_TIMEOUT_SECONDS * 1000;
    const client = new pg.default.Client({ connectionString: url, connectionTimeoutMillis });
    client.on("error", () => {}); // the query in progress fails with it too
    await client.connect();
    return { query: async (text, values) => (await client.query(text, values)).rows, end: () => client.end() };
  }

  const postgres = await import("postgres").catch(unlessMissing);
  if (postgres) {
    const sql = postgres.default(url, { host, max: 1, fetch_types: false, connect_timeout: CONNECT_TIMEOUT_SECONDS });
    return { query: (text, values) => sql.unsafe(text, values), end: () => sql.end({ timeout: 1 }) };
  }
  throw new GmonkError("neither pg nor postgres is installed");
}

/** @param {NodeJS.ErrnoException} error */
function unlessMissing(error) {
  if (error.code !== "ERR_MODULE_NOT_FOUND") throw error;
}

/**
 * Both drivers read only URLs. postgres.js takes a socket's folder only as an option, so the host is returned too.
 * @param {string} dsn
 */
function fromKeywords(dsn) {
  // The message does not quote the string, which may hold a password.
  if (dsn.replace(KEYWORD, "").trim()) throw new GmonkError("the connection string is malformed");
  const pairs = [...dsn.matchAll(KEYWORD)].map(([, name, quoted, bare]) => [
    name,
    (quoted ?? bare ?? "").replace(/\\(.)/gs, "$1"),
  ]);
  /** @type {Record<string, string>} */
  const keywords = Object.fromEntries(pairs);
  const { env } = process;
  const { host = env.PGHOST || "localhost", port = env.PGPORT, user, password, dbname, ...others } = keywords;
  const unknown = Object.keys(others).find((name) => !URL_PARAMETERS.includes(name));
  if (unknown) throw new GmonkError(`the connection string has ${unknown}, which Node's drivers do not support`);

  const encode = (text = "") => encodeURIComponent(text);
  const address = `${host.includes(":") ? `[${host}]` : encode(host)}:${encode(port || "5432")}`;
  const query = Object.entries(others).map(([name, value]) => `${name}=${encode(value)}`);
  const url = `postgresql://${encode(user)}:${encode(password)}@${address}/${encode(dbname)}?${query.join("&")}`;
  return { url, host };
}
