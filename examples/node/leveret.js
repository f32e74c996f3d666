// Leveret as a child process. Copy this file into your own tests.

import { Buffer } from "node:buffer";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, readFile, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { env, stderr } from "node:process";
import { createInterface } from "node:readline";
import { fileURLToPath, URL } from "node:url";
import { TextDecoder } from "node:util";

const GUEST = "guest";
const ADMIN = "leveret-test";
const QUOTED_CHARACTERS = 4000;

/** The broker refused a request. `status` is that of HTTP, and `reason` is the broker's own. */
export class ApiError extends Error {
  name = "ApiError";

  constructor(status, reason) {
    super(`HTTP ${status}: ${reason}`);
    Object.assign(this, { status, reason });
  }
}

/**
 * Starts a broker on free ports, and resolves once it is ready.
 *
 * The flags go to the program. After them may come `{ definitions, user, password, vhost }`.
 * `url` logs in to `vhost` as `user`. A user of the `definitions` keeps the rights that they give,
 * and gets `password`, which is by default the user's name.
 */
export async function startBroker(...flags) {
  const options = flags.at(-1)?.constructor === Object ? flags.pop() : {};
  const [named, others] = take("definitions", flags.map(String));
  const file = options.definitions ?? named;
  const path = file instanceof URL ? fileURLToPath(file) : file;
  const { client, admin, changed } = chooseLogins(path ? await read(path) : {}, others, options);
  const { ready, stop } = await (changed
    ? runWithCopy(others, path, changed)
    : run(path ? [...others, `--definitions=${path}`] : others));

  const api = (method, route, body = {}) =>
    request(method, `${ready.http_url}/api/${route}`, admin, body);
  return {
    ...client,
    url: amqpUrl(ready, client),
    adminUrl: amqpUrl(ready, admin),
    ready,
    api,
    stop,
    advanceClock: (ms) => api("POST", "test/clock", { advance_ms: ms }),
    reset: () => api("POST", "test/reset"),
    inject: (fault, queue) => api("POST", "test/fault", { fault, queue }),
    async waitForDepth(queue, depth, { vhost = client.vhost, timeoutMs = 5000 } = {}) {
      const answer = await api("POST", "test/wait", { vhost, queue, depth, timeout_ms: timeoutMs });
      if (!answer.reached) throw new Error(`${queue} has ${answer.depth} messages, not ${depth}`);
    },
  };
}

async function run(flags) {
  const args = ["--listen", "127.0.0.1:0", "--test-controls", ...flags];
  const child = spawn(env.LEVERET || "leveret", args, { stdio: ["ignore", "pipe", "pipe"] });
  let words = "";
  child.stderr.setEncoding("utf8").on("data", (text) => {
    words = (words + text).slice(-QUOTED_CHARACTERS);
    stderr.write(text);
  });
  const closed = once(child, "close");
  const [line] = await Promise.race([once(createInterface(child.stdout), "line"), closed]);
  if (typeof line !== "string") {
    const error = words.slice(words.lastIndexOf("\nerror: ") + 1).trim();
    throw new Error(`Leveret exited with status ${line ?? child.signalCode}: ${error}`);
  }
  return {
    ready: JSON.parse(line),
    async stop() {
      child.kill();
      await closed;
    },
  };
}

async function runWithCopy(flags, path, definitions) {
  const directory = await mkdtemp(join(tmpdir(), "leveret-"));
  const copy = join(directory, "definitions.json");
  try {
    await writeFile(copy, JSON.stringify(definitions).replace(/"\\u0000(-?\d[\d.eE+-]*)"/g, "$1"));
    return await run([...flags, `--definitions=${copy}`]);
  } catch (error) {
    error.message = error.message.split(copy).join(path ? `a copy of ${path}` : "the logins");
    throw error;
  } finally {
    await rm(directory, { recursive: true });
  }
}

async function request(method, url, { user, password }, body) {
  const response = await globalThis.fetch(url, {
    method,
    headers: {
      authorization: `Basic ${Buffer.from(`${user}:${password}`).toString("base64")}`,
      "content-type": "application/json",
    },
    body: method === "GET" ? undefined : JSON.stringify(body),
  });
  const text = await response.text();
  if (response.ok) return text && JSON.parse(text);
  const isJson = response.headers.get("content-type")?.includes("json");
  const reason = (isJson && JSON.parse(text).reason) || text || response.statusText;
  throw new ApiError(response.status, reason);
}

function amqpUrl(ready, { user, password, vhost }) {
  const login = `${encodeURIComponent(user)}:${encodeURIComponent(password)}`;
  const path = vhost === "/" ? "" : `/${encodeURIComponent(vhost)}`;
  return ready.amqp_url.replace("://", `://${login}@`) + path;
}

/** The value of `--name` or else of its variable, and the other flags. */
function take(name, flags) {
  const at = flags.findIndex((flag) => flag.split("=")[0] === `--${name}`);
  if (at < 0) return [env[`LEVERET_${name.toUpperCase().replaceAll("-", "_")}`], flags];
  const isJoined = flags[at].includes("=");
  const value = isJoined ? flags[at].slice(`--${name}=`.length) : flags[at + 1];
  return [value, value ? flags.toSpliced(at, isJoined ? 1 : 2) : flags];
}

/** Gives nothing for a file that makes no sense here. The broker is better at saying why. */
async function read(path) {
  try {
    const bytes = await readFile(path);
    const text = new TextDecoder({ 0xff: "utf-16le", 0xfe: "utf-16be" }[bytes[0]]).decode(bytes);
    // Numbers are kept as marked strings, because JavaScript would round those of 64 bits.
    const mark = (token, number) => (number ? `"\\u0000${number}"` : token);
    const definitions = JSON.parse(text.replace(/"(?:[^"\\]|\\.)*"|(-?\d[\d.eE+-]*)/g, mark));
    const all = [...names(definitions.users), ...names(definitions.vhosts)];
    const isSound =
      definitions.constructor === Object &&
      Object.keys(definitions).length > 0 &&
      all.every((name) => name !== undefined) &&
      Array.isArray(definitions.permissions ?? []);
    return isSound ? definitions : undefined;
  } catch {
    return undefined;
  }
}

function names(entries) {
  return (entries ?? []).map((it) => it.name);
}

/**
 * Decides who logs in. `changed` is a copy of the definitions with those logins, if they need one.
 * Logins that were made over the API would be lost at a reset.
 */
function chooseLogins(definitions, flags, { user, password, vhost }) {
  const setting = (name) => take(name, flags)[0];
  const guest = { user: GUEST, password: GUEST, vhost: vhost || setting("default-vhost") || "/" };
  if (!definitions) return { client: guest, admin: guest };
  const users = names(definitions.users);
  // Creating what is misspelt would give the test rights that production does not.
  check("user", user, users);
  check("vhost", vhost, names(definitions.vhosts));
  if (!user && setting("default-password")) {
    user = setting("default-user") || GUEST;
    password ||= setting("default-password");
  }
  if (!(users.length || user || password || vhost)) return { client: guest, admin: guest };

  user ||= !users.length || (users.includes(GUEST) && !vhost) ? GUEST : ADMIN;
  const client = { ...guest, user, password: password || user };
  const admin = user === ADMIN ? client : { ...guest, user: ADMIN, password: ADMIN };
  return { client, admin, changed: withLogin(withLogin(definitions, admin), client) };
}

function check(kind, name, known) {
  if (name && known.length && !known.includes(name)) {
    throw new Error(`the definitions have no ${kind} "${name}", only ${JSON.stringify(known)}`);
  }
}

/** A user who is there keeps all but the password. A new one may do everything everywhere. */
function withLogin(definitions, { user, password, vhost }) {
  const [users, vhosts, permissions] = ["users", "vhosts", "permissions"].map((kind) => [
    ...(definitions[kind] ?? []),
  ]);
  if (!names(vhosts).includes(vhost)) vhosts.push({ name: vhost });
  if (!names(users).includes(user)) {
    users.push({ name: user, tags: ["administrator"] });
    const rights = { user, configure: ".*", write: ".*", read: ".*" };
    permissions.push(...vhosts.map((it) => ({ ...rights, vhost: it.name })));
  }
  const secret = { password, password_hash: undefined, hashing_algorithm: undefined };
  const withPassword = users.map((it) => (it.name === user ? { ...it, ...secret } : it));
  return { ...definitions, users: withPassword, vhosts, permissions };
}
