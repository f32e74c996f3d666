// Single sign-on in the console. The browser's clock is moved, so that no test waits for a token.

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { after } from "node:test";
import { odd, scenario } from "./harness.js";
import { Issuer, LIFETIME_S, RESOURCE } from "./issuer.js";
import { proxyTo } from "./proxy.js";

const BUTTON = "Use single sign-on";
const DUE_MS = (LIFETIME_S - 50) * 1000;

const [ready, late] = await Promise.all([Issuer.start(), Issuer.start()]);
late.override = (_, response) => response.writeHead(503).end();
after(() => [ready, late].forEach((issuer) => issuer.stop()));

/** A test that starts at the login page. */
function withIssuer(issuer, name, body) {
  const flags = [
    ...["--oauth-issuer", issuer.url, "--oauth-client-id", "console"],
    ...["--oauth-scopes", "openid rabbitmq.tag:administrator rabbitmq.read:*/*"],
    ...["--oauth-parameters", `resource=${RESOURCE}`],
  ];
  function run(ui, broker, t) {
    ui.origins.push(issuer.url);
    return body(ui, broker, issuer, t);
  }
  scenario(name, run, { flags, anonymous: true, movableClock: true });
}

/** The broker answers a token only once it has heard from the issuer. */
async function introduce(broker, issuer) {
  const token = await issuer.token("rabbitmq.tag:management");
  assert.equal((await broker.asBearer(token, "GET", "whoami")).status, 200);
}

/** A change of local storage reaches another tab in its own time. */
const storesNothing = (page) =>
  page.waitForFunction(() => sessionStorage.length + localStorage.length === 0);

withIssuer(ready, "a sign-in leads back, is renewed, and ends", async (ui, broker, issuer, t) => {
  const proxy = await proxyTo(broker);
  t.after(proxy.stop);
  ui.origins.push(proxy.url);
  const home = `${proxy.url}/mq/`;
  issuer.allowConsole(home);
  issuer.user = odd("ann");
  await introduce(broker, issuer);

  await ui.page.goto(`${home}#/definitions?q=x`);
  await ui.press(BUTTON);
  await ui.title("Definitions");
  await ui.see(issuer.user, ui.page.locator("aside"));
  assert.equal(ui.page.url(), `${home}#/definitions?q=x`);
  const devtools = await ui.page.context().newCDPSession(ui.page);
  const { entries } = await devtools.send("Page.getNavigationHistory");
  assert.doesNotMatch(entries.map(({ url }) => url).join(" "), /code=/);
  const [download] = await Promise.all([ui.page.waitForEvent("download"), ui.press("Export")]);
  assert.equal(JSON.parse(await readFile(await download.path())).users[0].name, "guest");

  // The provider revokes the sign-in if two tabs use the same refresh token.
  const tab = await ui.page.context().newPage();
  await tab.goto(`${home}#/channels`);
  await ui.see("There are no channels.", tab);
  const release = issuer.hold();
  await ui.page.clock.setSystemTime(Date.now() + DUE_MS);
  await tab.goto(`${home}#/consumers`);
  await ui.see("There are no consumers.", tab);
  await ui.visit("queues");
  release();
  const isRenewed = (answer) =>
    answer.ok() &&
    answer.request().headers().authorization === `Bearer ${issuer.grants[2]?.access_token}`;
  await Promise.all([ui.page, tab].map((page) => page.waitForResponse(isRenewed)));

  // As after the computer has slept, the token has expired before it could be renewed.
  await ui.page.clock.setSystemTime(Date.now() + 3 * DUE_MS);
  await ui.visit("users");
  await ui.see("guest", ui.main);
  assert.equal(issuer.grants.length, 4, "the program's, the sign-in, and two renewals");

  await ui.press("Log out", tab);
  await ui.see(BUTTON);
  await Promise.all([ui.page, tab].map(storesNothing));
});

withIssuer(late, "a sign-in that fails or expires says why", async (ui, broker, issuer) => {
  const home = `${broker.ready.http_url}/`;
  const told = (text) => ui.see(text, ui.page.getByRole("alert"));
  issuer.allowConsole(home);
  await ui.press(BUTTON);
  await told("The issuer has not answered the broker yet.");
  issuer.override = undefined;
  await introduce(broker, issuer);

  issuer.refusal = "<img src=x onerror=alert(1)> Not today";
  await ui.press(BUTTON);
  await told(`The issuer refused: ${issuer.refusal} (access_denied).`);
  assert.equal(ui.page.url(), home);
  issuer.refusal = undefined;

  // The code is good, and comes back with another state than the tab has made.
  issuer.override = ({ url }, response) => {
    issuer.override = undefined;
    response.writeHead(303, { Location: url.replace("state=", "state=x") }).end();
  };
  await ui.press(BUTTON);
  await told("That answer belongs to no sign-in that began in this tab.");
  assert.equal(ui.page.url(), home);
  assert.equal(issuer.grants.length, 1, "only the program's");

  await ui.press(BUTTON);
  await ui.title("Overview");

  // A renewal that fails leaves the token in use, and is tried again. The time stands still between
  // its moves, so that no retry is under way when the token expires.
  ui.expectFailure("net::ERR_|400");
  issuer.override = ({ socket }) => socket.destroy();
  const failed = ui.page.waitForEvent("requestfailed", (it) => it.url().startsWith(issuer.url));
  await ui.page.clock.setFixedTime(Date.now() + DUE_MS);
  await ui.visit("queues");
  await failed;
  await ui.visit("channels");
  await ui.see("There are no channels.");

  issuer.override = undefined;
  await issuer.revoke(issuer.grants.at(-1).refresh_token);
  await ui.page.clock.setFixedTime(Date.now() + 2 * DUE_MS);
  await told(/expired, and could not be renewed. The issuer refused: .*invalid_grant/);

  issuer.givesRefreshTokens = false;
  await ui.press(BUTTON);
  await ui.title("Channels");
  await ui.page.clock.setFixedTime(Date.now() + 4 * DUE_MS);
  await told("Your sign-in has expired. Sign in again.");

  await ui.page.evaluate(() => delete Crypto.prototype.subtle);
  await ui.press(BUTTON);
  await told("Single sign-on works only over https or on localhost.");
  await ui.logIn();
});
