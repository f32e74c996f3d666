// Gives each test a broker of its own, and a page of Chromium that fails it on any console error.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { after, test } from "node:test";
import { fileURLToPath } from "node:url";
import amqp from "amqplib";
import { chromium } from "playwright-core";

const inRepository = (path) => fileURLToPath(new URL(`../../${path}`, import.meta.url));
const {
  LEVERET = inRepository("target/debug/leveret"),
  CHROMIUM = "/usr/bin/chromium-headless-shell",
} = process.env;

/** A name with markup, slashes, percent signs, what ends a path, and other scripts. */
export const odd = (word) =>
  `${word} <img src=x onerror=alert(1)>/a%2Fb 100% ?#&+"'\\ 日本 عربي 🐇`;

export const path = (...parts) => parts.map(encodeURIComponent).join("/");

export const newDirectory = (within = tmpdir()) => mkdtemp(join(within, "leveret-console-"));

export class Broker {
  #connections = [];

  static async start(...flags) {
    const broker = new Broker();
    broker.directory = await newDirectory();
    await broker.launch("--http-listen", "127.0.0.1:0", ...flags);
    return broker;
  }

  async launch(...flags) {
    const all = ["--listen", "127.0.0.1:0", "--log-level", "error", ...flags];
    all.push("--failed-login-delay", "0s");
    const stdio = ["ignore", "pipe", "inherit"];
    this.process = spawn(LEVERET, all, { cwd: this.directory, stdio });
    this.exited = once(this.process, "exit");
    for await (const line of createInterface(this.process.stdout)) {
      this.ready = JSON.parse(line);
      return;
    }
    throw new Error("the broker did not start");
  }

  async kill() {
    this.process.kill("SIGKILL");
    await this.exited;
  }

  async stop() {
    await this.kill();
    // One that is not reading would never notice, and its heartbeats would keep Node.js running.
    for (const { connection } of this.#connections) connection.stream.destroy(new Error("stopped"));
    await rm(this.directory, { recursive: true });
  }

  /** Asks the HTTP API as the administrator. What does not exist is `undefined`. */
  async api(method, target, body) {
    const response = await fetch(`${this.ready.http_url}/api/${target}`, {
      method,
      headers: {
        Authorization: `Basic ${btoa("guest:guest")}`,
        "Content-Type": "application/json",
      },
      body: JSON.stringify(body),
    });
    const text = await response.text();
    if (response.status === 404 && method === "GET") return undefined;
    assert.ok(response.ok, `${method} ${target}: ${response.status} ${text}`);
    return text && JSON.parse(text);
  }

  get(...parts) {
    return this.api("GET", path(...parts));
  }

  /** Makes a vhost in which `guest` may do everything. */
  async addVhost(name) {
    await this.api("PUT", path("vhosts", name), {});
    await this.grant("guest", name);
    return name;
  }

  grant(user, vhost, rules) {
    const all = { configure: ".*", write: ".*", read: ".*" };
    return this.api("PUT", path("permissions", vhost, user), { ...all, ...rules });
  }

  async connect({ vhost = "/", name = "test", user = "guest", password = "guest" } = {}) {
    const connection = await amqp.connect(
      `amqp://127.0.0.1:${this.ready.amqp_port}/${path(vhost)}`,
      {
        clientProperties: { connection_name: name },
        credentials: amqp.credentials.plain(user, password),
        noDelay: true,
      },
    );
    this.#connections.push(connection.on("error", () => {}));
    return connection;
  }

  /** Asks the HTTP API with an access token. */
  async asBearer(token, method, target, body) {
    const response = await fetch(`${this.ready.http_url}/api/${target}`, {
      method,
      headers: { Authorization: `Bearer ${token}`, "Content-Type": "application/json" },
      body: JSON.stringify(body),
    });
    return { status: response.status, body: JSON.parse((await response.text()) || "null") };
  }

  /** A confirm channel on a connection of its own. */
  async channel(options) {
    const connection = await this.connect(options);
    return (await connection.createConfirmChannel()).on("error", () => {});
  }
}

/** Publishes, and waits until the broker has the messages. */
export function send(channel, exchange, key, bodies, options) {
  for (const body of bodies) channel.publish(exchange, key, Buffer.from(body), options);
  return channel.waitForConfirms();
}

/** Takes all messages of a queue. */
export async function drain(channel, queue) {
  const messages = [];
  for (let message; (message = await channel.get(queue, { noAck: true }));) messages.push(message);
  return messages;
}

export const bodies = (messages) => messages.map(({ content }) => content.toString());

export const launchBrowser = () => chromium.launch({ executablePath: CHROMIUM });

/** The console as a user sees it. */
export class Visitor {
  errors = [];
  /** Those besides the broker's to which the browser may go. */
  origins = [];
  #expected = [];

  static async open(browser, broker, { movableClock = false, ...options } = {}) {
    const visitor = new Visitor();
    const context = await browser.newContext({
      viewport: { width: 1280, height: 800 },
      ...options,
    });
    context.setDefaultTimeout(30_000);
    context.on("weberror", (error) => visitor.errors.push(error.error().stack));
    context.on("console", (message) => {
      if (["error", "warning"].includes(message.type())) {
        visitor.errors.push(`${message.text()} at ${message.location().url}`);
      }
    });
    context.on("request", (request) => {
      const { origin } = new URL(request.url());
      const isOwn = origin === broker.ready.http_url || visitor.origins.includes(origin);
      if (!isOwn) visitor.errors.push(`a request for ${request.url()}`);
    });
    if (process.env.CONSOLE_FROM_DISK) {
      await context.route("**/console/**", (route) => {
        const file = route.request().url().split("/console/")[1];
        return route.fulfill({ path: inRepository(`server/src/console/web/${file}`) });
      });
    }
    // Playwright's clock cannot cancel a timer that a page has set before the clock was installed.
    if (movableClock) await context.clock.install();
    const page = await context.newPage();
    await page.goto(broker.ready.http_url);
    return Object.assign(visitor, {
      page,
      main: page.getByRole("main"),
      dialog: page.getByRole("dialog"),
    });
  }

  /** Chromium itself logs each request that fails. A test names the failures that it causes. */
  expectFailure(pattern) {
    this.#expected.push(new RegExp(`^Failed to load resource: .*(${pattern})`));
  }

  get unexpectedErrors() {
    return this.errors.filter((error) => !this.#expected.some((pattern) => pattern.test(error)));
  }

  async tryLogin(user, password) {
    await this.page.getByLabel("User").fill(user);
    await this.page.getByLabel("Password").fill(password);
    await this.page.keyboard.press("Enter");
  }

  async logIn(user = "guest", password = "guest") {
    await this.tryLogin(user, password);
    await this.page.locator(".shell h1").waitFor();
  }

  /** Goes to an address, and waits until its view is drawn. */
  async visit(address) {
    await this.page.evaluate(async (hash) => {
      if (location.hash === hash) return dispatchEvent(new Event("hashchange"));
      location.hash = hash;
      await new Promise((resolve) => addEventListener("hashchange", resolve, { once: true }));
    }, `#/${address}`);
    await this.page.locator("main:not([aria-busy]) h1").waitFor();
  }

  /** Has the view read everything now, for a test that is not about its doing so by itself. */
  refresh() {
    return this.page.evaluate(() => dispatchEvent(new Event("datachange")));
  }

  /** Waits for a visible text, or with `false` for there to be none. */
  see(text, within = this.page, isThere = true) {
    const found = within.getByText(text).filter({ visible: true }).first();
    return found.waitFor({ state: isThere ? "attached" : "detached" });
  }

  title(name) {
    return this.page.getByRole("heading", { level: 1, name, exact: true }).waitFor();
  }

  region(name) {
    return this.page.getByRole("region", { name, exact: true });
  }

  row(hasText) {
    return this.page.getByRole("row").filter({ hasText });
  }

  press(name, within = this.main) {
    return within.getByRole("button", { name, exact: true }).click();
  }

  follow(name, within = this.main) {
    return within.getByRole("link", { name, exact: true }).click();
  }

  /** Fills in fields by their labels. An object is the entries to add to a table. */
  async fill(values, form = this.dialog) {
    for (const [label, value] of Object.entries(values)) {
      if (typeof value === "object") {
        const group = form.getByRole("group", { name: label });
        for (const [key, entry] of Object.entries(value)) {
          await this.press("Add", group);
          await group.getByLabel("Key").last().fill(key);
          await group.getByLabel("Value", { exact: true }).last().fill(entry);
        }
      } else if (typeof value === "boolean") {
        await form.getByRole("checkbox", { name: label }).setChecked(value);
      } else {
        const control = form.getByLabel(label, { exact: true });
        const isSelect = await control.evaluate((element) => element.tagName === "SELECT");
        await (isSelect ? control.selectOption(value) : control.fill(value));
      }
    }
  }

  /** Fills in the open dialog and sends it. With `outcome`, waits until it closes and says that. */
  async submit(values, outcome) {
    await this.fill(values);
    await this.dialog.locator("footer button").last().click();
    if (!outcome) return;
    await this.page.locator("dialog").waitFor({ state: "detached" });
    await this.see(outcome, this.page.getByRole("status"));
  }
}

let browser;

/** A test that starts logged in, unless `anonymous`. One that sets the time needs `movableClock`. */
export function scenario(name, body, options = {}) {
  const { flags = [], anonymous = false, start = Broker.start, ...ofBrowser } = options;
  if (!browser) {
    browser = launchBrowser();
    after(async () => (await browser).close());
  }
  test(name, async (t) => {
    const broker = await start(...flags);
    t.after(() => broker.stop());
    const ui = await Visitor.open(await browser, broker, ofBrowser);
    try {
      if (!anonymous) await ui.logIn();
      await body(ui, broker, t);
    } catch (error) {
      t.diagnostic(`${ui.errors.join("\n")}\n${await ui.page.locator("body").innerText()}`);
      throw error;
    } finally {
      await ui.page.context().close();
    }
    assert.deepEqual(ui.unexpectedErrors, []);
  });
}
