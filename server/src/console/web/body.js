// Makes a message's body readable: as indented JSON, as text, or as hex.

const HEX_ROW_BYTES = 16;
/** Deeper levels are not indented further, or a body of brackets would grow with its square. */
const DEEPEST_INDENT = 20;

/** @param {string} base64 */
export const decodeBase64 = (base64) => Uint8Array.from(atob(base64), (c) => c.charCodeAt(0));

/**
 * The ways in which a body can be shown, best first.
 * @param {Uint8Array} bytes
 * @param {boolean} isCut whether the body goes on, perhaps in the middle of a character
 * @returns {[format: string, render: () => string][]}
 */
export function renderings(bytes, isCut) {
  /** @type {[string, () => string][]} */
  const ways = [["Hex", () => hex(bytes)]];
  const text = asText(bytes, isCut);
  if (text === undefined) return ways;
  ways.unshift(["Text", () => text]);
  if (isJson(text)) ways.unshift(["JSON", () => indent(text)]);
  return ways;
}

/**
 * @param {Uint8Array} bytes
 * @param {boolean} stream
 */
export function asText(bytes, stream) {
  try {
    const text = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(bytes, {
      stream,
    });
    return /[^\P{Cc}\t\n\r]/u.test(text) ? undefined : text;
  } catch {
    return undefined;
  }
}

/** @param {string} text */
function isJson(text) {
  try {
    return typeof JSON.parse(text.trim()) === "object";
  } catch {
    return false;
  }
}

/**
 * Changes white space only. Parsing and printing would round long numbers and drop repeated keys.
 * @param {string} json
 */
function indent(json) {
  let depth = 0;
  const newline = () => `\n${"  ".repeat(Math.min(depth, DEEPEST_INDENT))}`;
  return json.replace(/"(?:[^"\\]|\\.)*"|\{\s*\}|\[\s*\]|[{}[\],:]|\s+/g, (token) => {
    if (token === "{" || token === "[") {
      depth++;
      return token + newline();
    }
    if (token === "}" || token === "]") {
      depth--;
      return newline() + token;
    }
    if (token === ",") return `,${newline()}`;
    if (token === ":") return ": ";
    return token.startsWith('"') ? token : token.replace(/\s/g, "");
  });
}

/** @param {Iterable<number>} bytes */
export const hexDigits = (bytes) =>
  Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join(" ");

/** @param {Uint8Array} bytes */
function hex(bytes) {
  const rows = [];
  for (let offset = 0; offset < bytes.length; offset += HEX_ROW_BYTES) {
    const row = [...bytes.subarray(offset, offset + HEX_ROW_BYTES)];
    const ascii = String.fromCharCode(...row).replace(/[^ -~]/g, ".");
    const address = offset.toString(16).padStart(6, "0");
    rows.push(`${address}  ${hexDigits(row).padEnd(HEX_ROW_BYTES * 3)} ${ascii}`);
  }
  return rows.join("\n");
}
