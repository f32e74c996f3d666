// A real OpenID provider on loopback, whose access tokens are JWTs for the broker.

import assert from "node:assert/strict";
import { generateKeyPairSync, randomUUID } from "node:crypto";
import Provider from "oidc-provider";
import MemoryAdapter from "oidc-provider/lib/adapters/memory_adapter.js";
import { serve } from "./proxy.js";

/** It makes the provider issue a JWT, and not an opaque token. */
export const RESOURCE = "urn:example:broker";
export const LIFETIME_S = 600;

export function newKey(type = "ec") {
  const pair = generateKeyPairSync(type, { namedCurve: "P-256", modulusLength: 2048 });
  return { ...pair, kid: randomUUID(), alg: type === "ec" ? "ES256" : "RS256" };
}

export class Issuer {
  /** Where a test sets it, it answers in the provider's place. */
  override;
  /** Who signs in at the provider's page. */
  user = "ann";
  /** Where a test sets it, the provider's page refuses with this text. */
  refusal;
  givesRefreshTokens = true;
  /** What the token endpoint has answered, oldest first. */
  grants = [];
  #provider;
  #redirectUris = [];

  static async start(key = newKey()) {
    const issuer = new Issuer();
    Object.assign(issuer, await serve((request, response) => issuer.#answer(request, response)));
    issuer.useKey(key);
    return issuer;
  }

  /** Signs with this key from now on, and withdraws the former. */
  useKey(key) {
    this.key = key;
    this.#configure();
  }

  /** Registers the console as a public client. */
  allowConsole(...redirectUris) {
    this.#redirectUris = redirectUris;
    this.#configure();
  }

  /** A token for a program, which the provider names by its client id. */
  async token(scope, { client = "app", resource = RESOURCE } = {}) {
    const response = await fetch(`${this.url}/token`, {
      method: "POST",
      headers: { Authorization: `Basic ${btoa(`${client}:secret`)}` },
      body: new URLSearchParams({ grant_type: "client_credentials", scope, resource }),
    });
    const answer = await response.json();
    assert.ok(response.ok, JSON.stringify(answer));
    return answer.access_token;
  }

  /** Keeps requests waiting, until the function that it returns is called. */
  hold() {
    const held = [];
    this.override = (...exchange) => held.push(exchange);
    return () => {
      this.override = undefined;
      for (const exchange of held) this.#answer(...exchange);
    };
  }

  async revoke(refreshToken) {
    await (await this.#provider.RefreshToken.find(refreshToken)).destroy();
  }

  #configure() {
    const { privateKey, kid, alg } = this.key;
    const program = (client_id) => ({
      client_id,
      client_secret: "secret",
      grant_types: ["client_credentials"],
      response_types: [],
    });
    const browser = {
      client_id: "console",
      token_endpoint_auth_method: "none",
      grant_types: ["authorization_code", "refresh_token"],
      redirect_uris: this.#redirectUris,
    };
    const lasting = ["AccessToken", "ClientCredentials", "Grant", "IdToken", "Interaction"];
    this.#provider = new Provider(this.url, {
      // The provider warns of its own adapter at each start.
      adapter: class extends MemoryAdapter {},
      clients: [program("app"), program("other"), browser],
      clientDefaults: { id_token_signed_response_alg: alg },
      jwks: { keys: [{ ...privateKey.export({ format: "jwk" }), kid, alg }] },
      cookies: { keys: ["for tests"] },
      ttl: Object.fromEntries(
        [...lasting, "RefreshToken", "Session"].map((it) => [it, LIFETIME_S]),
      ),
      features: {
        clientCredentials: { enabled: true },
        // Those pages, like the default one for errors, load a font from the internet.
        devInteractions: { enabled: false },
        resourceIndicators: {
          getResourceServerInfo: ({ oidc }, resource) => ({
            scope: oidc.params.scope ?? oidc.entities.Grant.getResourceScope(resource),
            audience: resource === RESOURCE ? "rabbitmq" : resource,
            accessTokenFormat: "jwt",
            jwt: { sign: { alg } },
          }),
        },
      },
      renderError: (context, error) => (context.body = error),
      clientBasedCORS: (_, origin) => this.#redirectUris.some((it) => it.startsWith(`${origin}/`)),
      findAccount: (_, accountId) => ({ accountId, claims: () => ({ sub: accountId }) }),
      issueRefreshToken: () => this.givesRefreshTokens,
      pkce: { required: () => true },
    });
    this.#provider.on("grant.success", ({ body }) => this.grants.push(body));
    this.#provider.on("server_error", (_, error) => console.error(error));
  }

  #answer(request, response) {
    if (this.override) this.override(request, response);
    else if (request.url.startsWith("/interaction/")) this.#interact(request, response);
    else this.#provider.callback()(request, response);
  }

  /** Stands for the provider's pages for login and consent. */
  async #interact(request, response) {
    const provider = this.#provider;
    const finish = (result) => provider.interactionFinished(request, response, result);
    if (this.refusal) return finish({ error: "access_denied", error_description: this.refusal });
    const { params } = await provider.interactionDetails(request, response);
    const grant = new provider.Grant({ accountId: this.user, clientId: params.client_id });
    grant.addOIDCScope("openid");
    grant.addResourceScope(RESOURCE, params.scope);
    await finish({ login: { accountId: this.user }, consent: { grantId: await grant.save() } });
  }
}
