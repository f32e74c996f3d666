// Logins, what each user may see, and what is shown when the broker refuses or is gone.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { odd, path, scenario, send } from "./harness.js";

scenario(
  "a login leads to the address that was opened, reaches new tabs, and ends in all",
  async (ui, broker) => {
    const [user, password] = [odd("user"), odd("pass:word")];
    await broker.api("PUT", path("users", user), { password, tags: "management" });
    await broker.api("PUT", "users/app", { password: "app", tags: "" });
    await ui.page.goto(`${broker.ready.http_url}/#/queues`);
    ui.expectFailure("401");
    await ui.tryLogin(user, "wrong");
    await ui.see("The user name or the password is wrong.");
    await ui.tryLogin("app", "app");
    await ui.see(/management/i, ui.page.getByRole("alert"));
    await ui.logIn(user, password);
    await ui.title("Queues");
    await ui.page.reload();
    await ui.title("Queues");

    const tab = await ui.page.context().newPage();
    await tab.goto(`${broker.ready.http_url}/#/channels`);
    await ui.see("There are no channels.", tab);
    await ui.press("Log out", tab);
    await ui.see("Log in");
    assert.equal(await ui.page.evaluate(() => sessionStorage.length + localStorage.length), 0);
  },
  { anonymous: true },
);

scenario(
  "a tab that was on another site during a logout is logged out too",
  async (ui, broker, t) => {
    const site = createServer((_, response) => response.end("another site")).listen(0, "127.0.0.1");
    t.after(() => site.close());
    await once(site, "listening");
    const tab = await ui.page.context().newPage();
    await tab.goto(`${broker.ready.http_url}/#/channels`);
    await ui.see("There are no channels.", tab);
    await tab.goto(`http://127.0.0.1:${site.address().port}`);
    ui.errors = ui.errors.filter((error) => !error.startsWith("a request for"));

    await ui.press("Log out", ui.page);
    await ui.see("Log in");
    await tab.goBack();
    await ui.see("Log in", tab);
    assert.equal(await tab.evaluate(() => sessionStorage.length), 0);
    await ui.page.reload();
    await ui.see("Log in");
  },
);

scenario(
  "a user sees only their own vhosts, and is told what is refused",
  async (ui, broker) => {
    await broker.addVhost("theirs");
    await broker.api("PUT", "queues/theirs/secret", { durable: true });
    await broker.api("PUT", "queues/%2F/mine", { durable: true });
    await broker.api("PUT", "users/ann", { password: "ann", tags: "management" });
    await broker.grant("ann", "/", { configure: "" });
    await send(await broker.channel({ vhost: "theirs", name: "secret" }), "amq.direct", "secret", [
      "x",
    ]);
    await ui.logIn("ann", "ann");
    for (const list of [
      "",
      "queues",
      "exchanges",
      "vhosts",
      "connections",
      "incidents",
      "routes",
    ]) {
      await ui.visit(list);
      assert.doesNotMatch(await ui.page.locator("body").textContent(), /theirs|secret|Users/, list);
    }
    await ui.visit("vhosts/%2F");
    await ui.title("/");
    await ui.visit("queues/%2F/mine");
    assert.deepEqual(ui.errors, []);

    ui.expectFailure("401|404");
    await ui.press("Delete");
    await ui.submit({});
    await ui.see(/refused/i, ui.dialog.getByRole("alert"));
    await ui.visit("users");
    await ui.title("Not allowed");
    await ui.visit("queues/theirs/secret");
    await ui.title(/Not allowed|Not found/);
    await broker.api("DELETE", "users/ann");
    await ui.see("Your login is no longer valid.");
  },
  { anonymous: true },
);

scenario(
  "figures from a broker that hangs or is gone are not shown as live",
  async (ui, broker) => {
    await broker.api("PUT", "queues/%2F/kept", { durable: true });
    await ui.visit("queues");
    broker.process.kill("SIGSTOP");
    await ui.see("The broker is not answering.");
    ui.expectFailure("net::ERR_|503");
    await broker.kill();
    await ui.see(/The broker cannot be reached. What you see is from \d\d:/);
    await ui.see("Not live");
    await ui.see("kept", ui.page.locator("main.stale"));

    await broker.launch("--http-listen", new URL(broker.ready.http_url).host);
    await ui.see(/^Live/);
    await ui.see("kept", ui.page.locator("main:not(.stale)"));
    assert.equal(await ui.page.getByRole("alert").count(), 0);
  },
);

scenario(
  "another site's page can change nothing, and no string becomes markup",
  async (ui, broker, t) => {
    await broker.api("PUT", "queues/%2F/q", { durable: true });
    const site = createServer((_, response) => response.end("another site")).listen(0, "127.0.0.1");
    t.after(() => site.close());
    await once(site, "listening");
    const parsing = await ui.page.evaluate(() => {
      try {
        document.body.innerHTML = "<b>markup</b>";
      } catch (error) {
        return error.name;
      }
    });
    assert.equal(parsing, "TypeError");

    const other = await ui.page.context().newPage();
    await other.goto(`http://127.0.0.1:${site.address().port}`);
    await other.evaluate(async (url) => {
      const body = '{"routing_key":"q","payload":"x","payload_encoding":"string","properties":{}}';
      const headers = { Authorization: `Basic ${btoa("guest:guest")}` };
      await fetch(url, { method: "POST", body, mode: "no-cors", credentials: "include" }).catch(
        () => {},
      );
      await fetch(url, { method: "POST", body, headers }).catch(() => {});
    }, `${broker.ready.http_url}/api/exchanges/%2F/amq.default/publish`);
    assert.equal((await broker.get("queues", "/", "q")).messages, 0);
    assert.match(ui.errors.splice(0).join("\n"), /TrustedHTML[^]*blocked by CORS policy/);
  },
);
