// Requests for tokens to the OAuth 2 issuer.

const TIMEOUT_MS = 10_000;
/** A token is renewed this long before it expires, or halfway if it is a short one. */
const RENEWAL_LEAD_MS = 60_000;

/** @typedef {{ id: string, tokenEndpoint: string, parameters: Record<string, string> }} Client */

/**
 * The times are on this browser's clock, in milliseconds since the Unix epoch.
 * @typedef {object} Tokens
 * @property {Client} client
 * @property {string} access
 * @property {string} [refresh]
 * @property {number} renewAt
 * @property {number} expiresAt
 */

/** The issuer has said no, and would say so again. */
export class Refusal extends Error {
  /** @param {{ error?: string, error_description?: string }} answer */
  constructor({ error, error_description }) {
    super(`The issuer refused: ${error_description ? `${error_description} (${error})` : error}.`);
  }
}

/**
 * @param {Client} client
 * @param {Record<string, string>} grant
 * @returns {Promise<Tokens>}
 */
export async function requestTokens(client, grant) {
  const askedAt = Date.now();
  const response = await fetch(client.tokenEndpoint, {
    method: "POST",
    body: new URLSearchParams({ ...client.parameters, ...grant, client_id: client.id }),
    credentials: "omit",
    signal: AbortSignal.timeout(TIMEOUT_MS),
  }).catch(() => {
    // A browser does not tell a script which of the two it is.
    throw new Error(
      `The issuer cannot be reached, or does not allow requests from ${location.origin}.`,
    );
  });
  const answer = await response.json().catch(() => null);
  if (answer?.error && response.status < 500 && response.status !== 429) throw new Refusal(answer);
  if (!response.ok || typeof answer?.access_token !== "string") {
    throw new Error(`The issuer gave no token (HTTP ${response.status}).`);
  }
  const claims = claimsOf(answer.access_token);
  // A span of time holds even if this browser's clock is wrong.
  const lifeMs =
    1000 * (Number(answer.expires_in) || claims.exp - (claims.iat ?? askedAt / 1000) || 0);
  return {
    client,
    access: answer.access_token,
    refresh: answer.refresh_token ?? grant.refresh_token,
    renewAt: askedAt + lifeMs - Math.min(RENEWAL_LEAD_MS, lifeMs / 2),
    expiresAt: askedAt + lifeMs,
  };
}

/**
 * Unverified, which is the broker's job.
 * @param {string} token
 * @returns {{ exp: number, iat?: number }}
 */
function claimsOf(token) {
  try {
    return JSON.parse(atob(token.split(".")[1].replaceAll("-", "+").replaceAll("_", "/")));
  } catch {
    throw new Error(
      "The issuer's access token is not a JWT, so the broker cannot check it. " +
        "The issuer may need an audience or a resource in --oauth-parameters.",
    );
  }
}
