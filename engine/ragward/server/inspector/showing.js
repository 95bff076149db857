// Shows the server's answers.

const FATES = {
  cut: "The context has only the start of this hit.",
  left_out: "The context leaves this hit out, for lack of room.",
  repeated: "The context has this hit's text already, under an earlier number.",
};
const REASONS = {
  returned: "is among the hits",
  missing: "is not stored",
  unreadable: "is not readable by this user",
  filtered: "is filtered out",
  below_similarity: "is below the least cosine",
  outranked: "is outranked",
};

function tell(message, failed = false) {
  Object.assign($("status"), { textContent: message, className: failed ? "failed" : "" });
}

/** Hides the last answer, which must never pass for that of another user. */
function clear() {
  $("result").hidden = $("explanation").hidden = true;
  for (const id of ["caller", "explanation", "hits", "context"]) $(id).replaceChildren();
  tell("");
}

function showResult(result, caller, collection) {
  const name = (text) => element("code", {}, isolated(text));
  $("caller").replaceChildren(
    "For ", caller.subject ? name(caller.subject) : "a user", " of the tenant ", name(caller.tenant),
    ", in ", name(collection), ", holding ", ...joined(caller.principals.map(name), " "));
  $("hits").replaceChildren(...result.hits.map(hitCard));
  $("context").replaceChildren(...contextLines(result.context));
  $("truncated").hidden = !result.truncated;
  $("timings").replaceChildren(...Object.entries(result.timings).flatMap(([stage, seconds]) => [
    element("span", { className: "quiet" }, stage),
    element("progress", { max: result.timings.total, value: seconds, ariaLabel: stage }),
    element("span", {}, `${(1000 * seconds).toFixed(2)} ms`)]));
  $("result").hidden = false;
  tell(summary(result));
}

function summary({ hits, relevant, tenant_is_empty }) {
  if (tenant_is_empty) return "This tenant has no documents in any collection. Check its name.";
  if (!hits.length) return "No hits for this user.";
  const leftOut = hits.filter((hit) => hit.in_context === "left_out").length;
  return [
    `${hits.length} ${hits.length === 1 ? "hit" : "hits"}.`,
    leftOut && `The context leaves out ${leftOut}.`,
    relevant === false && "Nothing relevant was found.",
  ].filter(Boolean).join(" ");
}

function hitCard(hit, position) {
  const { marks } = hit, headings = hit.section.map((heading, at) => isolated(heading, marks.section[at]));
  const paragraph = (className, nodes) => element("p", { className }, ...nodes);
  return element("li", {},
    element("h2", {}, `${position + 1}. `, hit.title ? isolated(hit.title, marks.title) : isolated(hit.document_id)),
    paragraph("citation", cited(hit.citation)),
    headings.length && paragraph("section", joined(headings, " › ")),
    hit.in_context in FATES && paragraph("fate", [FATES[hit.in_context]]),
    hit.table_header && paragraph("header quiet", lines(hit.table_header, marks.table_header)),
    paragraph("text", lines(hit.text, marks.text)),
    facts("scores", scores(hit)),
    facts("origin", [
      ["id", hit.document_id],
      ["chunk", hit.chunk_index],
      ["file name", marks.name.length ? hit.name : null, marks.name],
    ]),
    facts("metadata", Object.entries(hit.metadata)));
}

function showExplanation(why) {
  $("explanation").replaceChildren(
    element("h2", {}, "The document ", isolated(why.id), ` ${REASONS[why.reason]}`),
    element("p", {}, why.detail),
    facts("", [["rule", why.rule], ["rank", why.rank], ...scores(why), ["version", why.version]]));
  $("explanation").hidden = false;
}

function showUnexplained(id, error) {
  $("explanation").replaceChildren(
    element("h2", {}, "The document ", isolated(id), " could not be looked up"),
    element("p", { className: "failed" }, error.message));
  $("explanation").hidden = false;
}

function scores({ score, similarity, lexical_score }) {
  return Object.entries({ score, cosine: similarity, BM25: lexical_score })
    .map(([name, value]) => [name, value?.toFixed(3)]);
}

/** A list of names, values and the values' marks. One without a value is left out. */
function facts(className, entries) {
  return element("dl", { className }, ...entries.map(([name, value, spans]) => value != null &&
    element("div", {}, element("dt", {}, isolated(name)), element("dd", {}, isolated(String(value), spans)))));
}
