// Reads the form, and runs what it asks for.

const { devTenant } = document.body.dataset;
let current = new AbortController();

const linesOf = (field) => field.value.split("\n").map((line) => line.trim()).filter(Boolean);

function userToken() {
  return devTenant === undefined
    ? pastedToken($("token").value, "the user's token")
    : devToken($("tenant").value.trim(), linesOf($("principals")));
}

/** The options that differ from the server's defaults. Each field's id is its name in a request. */
function changedOptions() {
  return Array.from($("options").querySelectorAll("input, select, textarea")).filter((field) => {
    if (field.type === "checkbox") return field.checked !== field.defaultChecked;
    return field.selectedOptions ? !field.selectedOptions[0].defaultSelected : field.value.trim();
  });
}

/** Returns a function that gives the request's JSON, as the form is now, with any more fields. */
function readSearch() {
  const fields = { query: $("query").value }, where = $("where").value.trim() || "null";
  if (parsed(where) === undefined) throw new Error('Where must be JSON, such as {"category": "policy"}.');
  for (const field of changedOptions().filter(({ id }) => id !== "where")) {
    const values = { checkbox: field.checked, number: field.valueAsNumber, textarea: linesOf(field) };
    fields[field.id] = values[field.type] ?? field.value;
  }
  // The filter goes as it was typed, because JavaScript would round a large integer.
  return (more) => `{"where":${where},${JSON.stringify({ ...fields, ...more }).slice(1)}`;
}

/** Asks whom the token stands for, and offers what the server has. */
async function identify(token, signal) {
  const caller = await ask("inspector/caller", token, signal);
  if (!$("collection").length) $("collection").append(...caller.collections.map((name) => new Option(name, name)));
  $("reranking").hidden = !caller.reranks;
  return caller;
}

async function search(signal) {
  const token = userToken(), request = readSearch(), id = $("expected").value.trim();
  tell("Searching…");
  const caller = await identify(token, signal), collection = $("collection").value;
  const result = await ask(`inspector/${encodeURIComponent(collection)}`, token, signal, request());
  if (id) {
    await explain(collection, caller, request({ id, principals: caller.principals }), signal)
      .then(showExplanation, (error) => signal.aborted || showUnexplained(id, error));
  }
  if (!signal.aborted) showResult(result, caller, collection);
}

/** Explains the user's search, with the user's own token if that may. */
async function explain(collection, caller, body, signal) {
  const token = caller.is_admin ? userToken() : pastedToken($("admin_token").value, "a token with the admin scope");
  const { tenant } = await identify(token, signal);
  if (tenant !== caller.tenant) throw new Error(`The admin token is for another tenant, “${tenant}”.`);
  return ask(`v1/collections/${encodeURIComponent(collection)}/explain`, token, signal, body);
}

/** Drops what the page shows or waits for, and runs a task in its place. */
async function restart(task) {
  current.abort();
  const { signal } = current = new AbortController();
  clear();
  try {
    await task?.(signal);
  } catch (error) {
    if (!signal.aborted) tell(error.message, true);
  }
}

const offerCollections = (signal) => identify(userToken(), signal);

$("identity").addEventListener("input", () => restart());
$("token").addEventListener("change", () => $("collection").length || restart(offerCollections));
$("form").addEventListener("input", ({ target }) => {
  if (target.type === "textarea") target.rows = Math.min(target.value.split("\n").length, 8);
  const names = changedOptions().map(({ id }) => id).join(", ");
  $("changed").textContent = names && `(set: ${names})`;
});
$("form").addEventListener("invalid", () => document.querySelector("details").open = true, { capture: true });
$("form").addEventListener("submit", (event) => {
  event.preventDefault();
  restart(search);
});
if (devTenant !== undefined) {
  $("tenant").value = devTenant;
  restart(offerCollections);
}
