// Talks to the server. Every failure is an Error whose message is a sentence for the page.

/** Finds the token in what was pasted, which may be a whole header, in quotes or broken over lines. */
function pastedToken(pasted, what) {
  const token = pasted.replace(/[\s\p{Cf}\p{Quotation_Mark}`]/gu, "").replace(/^(authorization:)?(bearer)?/i, "");
  if (!token) throw new Error(`Paste ${what} first.`);
  if (!/^[\w=-]+\.[\w=-]+\.[\w=-]*$/.test(token)) {
    throw new Error(`Paste ${what} again. A token is three runs of letters and digits, with dots between.`);
  }
  return token;
}

/** An unsigned token, which only a development server believes. */
function devToken(tenant, principals) {
  if (!tenant || !principals.length) throw new Error("Name a tenant, and at least one principal.");
  const encoded = (value) => {
    const bytes = Array.from(new TextEncoder().encode(JSON.stringify(value)), (byte) => String.fromCharCode(byte));
    return btoa(bytes.join("")).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");
  };
  return `${encoded({ alg: "none" })}.${encoded({ tenant, principals, scope: "ragward:read ragward:admin" })}.`;
}

/** Returns the answer to a GET, or with a body to a POST. The path is relative, so any prefix works. */
async function ask(path, token, signal, body) {
  const seconds = Number(document.body.dataset.seconds), timeout = AbortSignal.timeout(1000 * seconds);
  let response, text;
  try {
    response = await fetch(path, {
      method: body ? "POST" : "GET",
      headers: { "Authorization": `Bearer ${token}`, "Content-Type": "application/json" },
      body,
      redirect: "manual",
      signal: AbortSignal.any([signal, timeout]),
    });
    text = await response.text();
  } catch {
    throw new Error(timeout.aborted
      ? `The server gave no answer in ${seconds} seconds. It may be paused or overloaded.`
      : "The server could not be reached. It may have stopped, or the network may be down.");
  }
  return answerIn(response, parsed(text));
}

function answerIn(response, answer) {
  if (response.ok && answer) return answer;
  if (response.type === "opaqueredirect") {
    throw new Error("Something in front of the server sent a redirect. Reload the page, and sign in if asked.");
  }
  if (typeof answer?.error?.retryable !== "boolean") {
    throw new Error(`Something other than Ragward answered, with the status ${response.status}. Check the proxy.`);
  }
  const id = response.headers.get("x-request-id");
  throw new Error(`The server answered ${response.status}: ${answer.error.message}.${id ? ` (Request ${id})` : ""}`);
}

/** The value of a JSON text, or undefined. */
function parsed(text) {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}
