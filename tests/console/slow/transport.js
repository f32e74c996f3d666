// The console over HTTPS, and behind a proxy that serves it under a path.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFile } from "node:fs/promises";
import { Broker, newDirectory, odd, path, scenario } from "../harness.js";
import { proxyTo } from "../proxy.js";
import { LISTS } from "../scene.js";

/** Makes each kind of request: changes, reads, a search, a download and an upload. */
async function work(ui, broker, vhost) {
  const queue = odd("queue");
  await ui.visit("queues");
  await ui.press("Add queue");
  await ui.submit({ Name: queue, Vhost: vhost }, "declared");
  await ui.title(queue);
  await ui.visit(path("queues", vhost, queue, "messages"));
  await ui.press("Publish");
  await ui.submit({ Body: odd("body") }, "published");
  await ui.see(odd("body"), ui.page.getByRole("article"));

  await ui.visit(`definitions?vhost=${path(vhost)}`);
  const [download] = await Promise.all([ui.page.waitForEvent("download"), ui.press("Export")]);
  const buffer = await readFile(await download.path());
  await broker.api("DELETE", path("queues", vhost, queue));
  await ui.press("Import");
  const file = { name: "definitions.json", mimeType: "application/json", buffer };
  await ui.dialog.getByLabel("File").setInputFiles(file);
  await ui.submit({}, "imported");
  assert.ok(await broker.get("queues", vhost, queue));
  return queue;
}

async function startWithHttps() {
  const broker = new Broker();
  broker.directory = await newDirectory();
  const key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc", "-keyout", "key"];
  const certificate = ["-x509", "-subj", "/CN=broker", "-out", "certificate"];
  execFileSync("openssl", ["req", ...key, ...certificate], {
    cwd: broker.directory,
    stdio: "pipe",
  });
  await broker.launch(
    ...["--http-listen", "127.0.0.1:0", "--https-listen", "127.0.0.1:0"],
    ...["--tls-cert", "certificate", "--tls-key", "key"],
  );
  return broker;
}

/** Opens the console at another address, and fails the test on any request outside it. */
async function openAt(ui, home) {
  await ui.see("Log in");
  ui.origins.push(new URL(home).origin);
  await ui.page.goto(home);
  ui.page.on("request", (request) => {
    const url = request.url();
    if (!url.startsWith(home) && !url.startsWith("blob:")) ui.errors.push(`a request for ${url}`);
  });
}

scenario(
  "the console works over HTTPS",
  async (ui, broker) => {
    await openAt(ui, `${broker.ready.https_url}/`);
    await ui.logIn();
    assert.match(ui.page.url(), /^https:/);
    await work(ui, broker, "/");
  },
  { start: startWithHttps, anonymous: true, ignoreHTTPSErrors: true },
);

scenario(
  "the console works behind a proxy, under a path",
  async (ui, broker, t) => {
    const proxy = await proxyTo(broker);
    t.after(proxy.stop);
    const vhost = await broker.addVhost(odd("vhost"));
    await broker.api("PUT", "users/ann", { password: "secret", tags: "administrator" });
    await broker.grant("ann", vhost);
    await openAt(ui, `${proxy.url}/mq/`);
    ui.expectFailure("401.*whoami");
    await ui.tryLogin("guest", "guest");
    await ui.page.getByRole("alert").waitFor();
    await ui.logIn("ann", "secret");
    // Tracing opens on the first vhost, in which this administrator has no permissions.
    ui.expectFailure("401.*traces/%2F");
    for (const address of LISTS.filter((address) => !address.includes("%2F"))) {
      await ui.visit(address);
    }
    const queue = await work(ui, broker, vhost);

    // The proxy's own error page says nothing of what the broker has done.
    await ui.visit(path("queues", vhost, queue));
    await ui.press("Purge");
    await ui.see("It has now 0 messages.", ui.dialog);
    ui.expectFailure("502|net::ERR_");
    await broker.kill();
    await ui.submit({});
    await ui.see("(HTTP 502), so the outcome is unknown", ui.dialog);
    await ui.see("Not live");
  },
  { anonymous: true },
);
