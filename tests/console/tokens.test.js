// OAuth 2 tokens as AMQP passwords and bearer tokens, with no browser.

import assert from "node:assert/strict";
import { createHmac, sign } from "node:crypto";
import { once } from "node:events";
import { describe, test } from "node:test";
import { bodies, Broker, drain, send } from "./harness.js";
import { Issuer, newKey } from "./issuer.js";

const scopes = (...all) => all.map((it) => `rabbitmq.${it}`).join(" ");
const EVERYTHING = scopes("configure:*/*", "write:*/*", "read:*/*", "tag:administrator");

const encode = (json) => Buffer.from(JSON.stringify(json)).toString("base64url");
const claimsOf = (token) => JSON.parse(Buffer.from(token.split(".")[1], "base64url"));

/** A token that the provider would never issue. */
function forge(header, claims, signature) {
  const text = `${encode(header)}.${encode(claims)}`;
  return `${text}.${signature(text).toString("base64url")}`;
}

const signed = ({ privateKey: key, kid, alg }, claims) =>
  forge({ alg, kid }, claims, (text) => sign("sha256", text, { key, dsaEncoding: "ieee-p1363" }));

/** A test with an issuer and a broker of its own. */
function withIssuer(name, body, { keyType, before } = {}) {
  test(name, { timeout: 60_000 }, async (t) => {
    const issuer = await Issuer.start(newKey(keyType));
    t.after(() => issuer.stop());
    before?.(issuer);
    const broker = await Broker.start("--oauth-issuer", issuer.url);
    t.after(() => broker.stop());
    await body(issuer, broker);
  });
}

async function assertAccepted(broker, token) {
  await broker.connect({ password: token });
  assert.equal((await broker.asBearer(token, "GET", "whoami")).status, 200);
}

/** Over AMQP, the cause goes only to the log. */
async function assertRefused(broker, token, cause) {
  const [{ status, body }] = await Promise.all([
    broker.asBearer(token, "GET", "whoami"),
    assert.rejects(broker.connect({ password: token }), /403/),
  ]);
  assert.equal(status, 401, cause);
  assert.match(body.reason, new RegExp(cause));
}

/** The error with which the broker closes a connection. */
const closing = (connection) => new Promise((resolve) => connection.once("close", resolve));

// The broker asks the issuer for keys every 2 s at most, so these tests spend their time waiting.
describe("tokens", { concurrency: true }, () => {
  withIssuer("scopes are a token's rights over AMQP", async (issuer, broker) => {
    await broker.addVhost("other");
    await broker.api("PUT", "queues/%2F/secret", { durable: true });
    const password = await issuer.token(
      scopes("configure:%2F/orders*", "read:%2F/orders*", "write:%2F/amq.topic/eu.*"),
    );
    // The name is that of an administrator, and counts for nothing.
    const connection = await broker.connect({ user: "guest", password });
    const open = async () => (await connection.createConfirmChannel()).on("error", () => {});
    const channel = await open();
    await channel.assertQueue("orders.eu");
    await (await broker.channel()).bindQueue("orders.eu", "amq.topic", "#");
    await send(channel, "amq.topic", "eu.paid", ["allowed"]);

    await assert.rejects((await open()).assertQueue("jobs"), /403/);
    await assert.rejects((await open()).get("secret"), /403/);
    for (const [exchange, key] of [
      ["amq.topic", "us.paid"],
      ["", "orders.eu"],
    ]) {
      const refused = await open();
      refused.publish(exchange, key, Buffer.from("refused"));
      assert.equal((await once(refused, "error"))[0].code, 403);
    }
    assert.deepEqual(bodies(await drain(channel, "orders.eu")), ["allowed"]);
    await assert.rejects(broker.connect({ vhost: "other", password }), /ConnectionClose/);
    const users = (await broker.get("connections")).map(({ user }) => user);
    assert.deepEqual(users.sort(), ["app", "guest"]);
  });

  withIssuer("tags and scopes are a token's rights over HTTP", async (issuer, broker) => {
    await broker.addVhost("other");
    const as = async (scope, ...request) => broker.asBearer(await issuer.token(scope), ...request);
    assert.equal((await as(scopes("read:*/*"), "GET", "whoami")).status, 401);
    assert.equal((await as("other.tag:administrator", "GET", "whoami")).status, 401);

    const own = scopes("tag:management", "configure:%2F/orders*");
    const { name, tags } = (await as(own, "GET", "whoami")).body;
    assert.deepEqual([name, tags], ["app", ["management"]]);
    assert.deepEqual((await as(own, "GET", "vhosts?columns=name")).body, [{ name: "/" }]);
    const queue = { durable: true };
    assert.equal((await as(own, "PUT", "queues/%2F/orders", queue)).status, 201);
    assert.equal((await as(own, "PUT", "queues/%2F/jobs", queue)).status, 401);
    assert.equal((await as(own, "PUT", "queues/other/orders", queue)).status, 401);
    assert.equal((await as(own, "GET", "users")).status, 401);
    assert.equal((await as(own, "GET", "audit")).status, 401);

    assert.equal((await as(scopes("tag:administrator"), "PUT", "vhosts/new", {})).status, 201);
    const change = (await broker.get("audit")).find(({ details }) => details.name === "new");
    assert.equal(change.user, "app");
  });

  withIssuer(
    "a token that fails a check is refused, with the reason",
    async (issuer, broker) => {
      const good = await issuer.token(EVERYTHING);
      const [claims, { key }] = [claimsOf(good), issuer];
      const changed = (changes) => signed(key, { ...claims, ...changes });
      await assertAccepted(broker, good);
      await assertAccepted(broker, changed({}));

      const pem = key.publicKey.export({ type: "spki", format: "pem" });
      const hmac = (text) => createHmac("sha256", pem).update(text).digest();
      const [header, , signature] = good.split(".");
      const cases = [
        [changed({ exp: claims.iat - 1 }), "it has expired"],
        [changed({ exp: undefined }), "no usable claim exp"],
        [changed({ nbf: claims.exp }), "not valid yet"],
        [forge({ alg: "none", kid: key.kid }, claims, () => Buffer.of()), "it is unsigned"],
        [forge({ alg: "HS256", kid: key.kid }, claims, hmac), "a shared secret"],
        [signed({ ...newKey(), kid: key.kid }, claims), "its algorithm is not that of its key"],
        [signed({ ...newKey("rsa"), kid: key.kid }, claims), "its signature is wrong"],
        [`${header}.${encode({ ...claims, sub: "eve" })}.${signature}`, "its signature is wrong"],
        [signed(newKey(), claims), "no key of the issuer's"],
        [await issuer.token(EVERYTHING, { resource: "urn:example:shop" }), "another audience"],
        [changed({ aud: undefined }), "no usable claim aud"],
        [changed({ iss: `${issuer.url}/other` }), "another issuer"],
      ];
      await Promise.all(cases.map(([token, cause]) => assertRefused(broker, token, cause)));
    },
    { keyType: "rsa" },
  );

  withIssuer("a new key works at once, and a withdrawn one no longer", async (issuer, broker) => {
    const old = await issuer.token(EVERYTHING);
    await assertAccepted(broker, old);
    issuer.useKey(newKey());
    await assertAccepted(broker, await issuer.token(EVERYTHING));
    await assertRefused(broker, old, "no key of the issuer's");
  });

  withIssuer("a token of 32 KiB fits", async (issuer, broker) => {
    const many = Array.from({ length: 900 }, (_, index) => `read:%2F/queue-${index}`);
    const token = await issuer.token(`${scopes(...many)} ${EVERYTHING}`);
    assert.ok(token.length >= 32 * 1024, `${token.length}`);
    await assertAccepted(broker, token);
    const connection = await broker.connect({ password: token });
    await connection.updateSecret(Buffer.from(token), "renewal");
  });

  withIssuer("expiry closes a connection, unless it has a new token", async (issuer, broker) => {
    const lasting = await issuer.token(scopes("tag:management", "configure:%2F/new"));
    await assertAccepted(broker, lasting);
    const exp = Math.ceil(Date.now() / 1000) + 3;
    const password = signed(issuer.key, { ...claimsOf(lasting), scope: EVERYTHING, exp });
    const renewed = await broker.connect({ password });
    const channel = (await renewed.createChannel()).on("error", () => {});
    await renewed.updateSecret(Buffer.from(lasting), "renewal");

    const error = await closing(await broker.connect({ password }));
    assert.match(error.message, /320 .*expired/);
    assert.ok(Date.now() >= exp * 1000 - 100, "it was closed early");
    await channel.assertQueue("new");
    await assert.rejects(channel.assertQueue("old"), /403/);
  });

  withIssuer("update-secret takes only a good token of the same user", async (issuer, broker) => {
    const password = await issuer.token(EVERYTHING);
    for (const [secret, cause] of [
      [await issuer.token(EVERYTHING, { client: "other" }), "another user's"],
      [await issuer.token(scopes("read:other/*")), "no access to the vhost"],
      [signed(issuer.key, { ...claimsOf(password), exp: 1 }), "it has expired"],
      [signed({ ...newKey(), kid: issuer.key.kid }, claimsOf(password)), "signature is wrong"],
      ["guest", "token is refused"],
    ]) {
      const connection = await broker.connect({ password });
      const closed = closing(connection);
      connection.updateSecret(Buffer.from(secret), "renewal");
      assert.match((await closed).message, new RegExp(`530 .*${cause}`));
    }
  });

  withIssuer("an issuer that hangs or is down delays no other login", async (issuer, broker) => {
    const known = await issuer.token(EVERYTHING);
    await assertAccepted(broker, known);
    const others = () =>
      Promise.all([broker.connect(), broker.get("whoami"), assertAccepted(broker, known)]);

    const asked = new Promise((resolve) => (issuer.override = resolve));
    const unknown = signed(newKey(), claimsOf(known));
    const refused = assertRefused(broker, unknown, "the issuer cannot be asked");
    const { socket } = await asked;
    await others();
    assert.ok(!socket.destroyed, "the broker had given up on the issuer by then");
    issuer.stop();
    await refused;
    await others();
  });

  withIssuer(
    "the broker starts while the issuer hangs",
    async (issuer, broker) => {
      await Promise.all([broker.connect(), broker.get("whoami")]);
    },
    { before: (issuer) => (issuer.override = () => {}) },
  );
});
