// A second broker, for links to connect to.

import { Broker, path } from "./harness.js";

/** A link never counts as loopback, so `guest` is of no use to it. */
export async function startPeer() {
  const peer = await Broker.start("--in-memory");
  // By the labels of their fields, and with what a URI must escape.
  const login = { User: "link@west", Password: "hunter2 :/@?#%41é" };
  await peer.api("PUT", path("users", login.User), { password: login.Password, tags: "" });
  await peer.grant(login.User, "/");
  const host = `127.0.0.1:${peer.ready.amqp_port}`;
  const uri = `amqp://${path(login.User)}:${path(login.Password)}@${host}/%2F`;
  return Object.assign(peer, { login, host, uri });
}
