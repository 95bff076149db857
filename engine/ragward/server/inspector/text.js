// Turns text into nodes. Stored text only ever becomes text nodes, and nothing parses markup.

const $ = (id) => document.getElementById(id);

const WORD = /\p{L}[\p{L}\p{M}]*/gu;
const RIGHT_TO_LEFT = /^[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufeff\u{10800}-\u{10fff}\u{1e800}-\u{1efff}]/u;

/** Makes an element. A child that is false is left out. */
function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter(Boolean));
  return node;
}

/** The direction of most of a text's words. A browser goes by the first, which may be a Latin name. */
function direction(text) {
  const words = text.match(WORD) ?? [];
  const lead = 2 * words.filter((word) => RIGHT_TO_LEFT.test(word)).length - words.length;
  return lead > 0 ? "rtl" : lead < 0 ? "ltr" : "auto";
}

/** A text in its own reading order, with marks on the spans. They are in order, and count code points. */
function isolated(text, spans = []) {
  const characters = Array.from(text), piece = (start, end) => characters.slice(start, end).join("");
  const node = element("bdi", { dir: direction(text) });
  let at = 0;
  for (const [start, end] of spans) {
    node.append(piece(at, start), element("mark", {}, piece(Math.max(at, start), end)));
    at = end;
  }
  node.append(piece(at));
  return node;
}

/** Each line of a text in its own reading order. No span crosses a line's end. */
function lines(text, spans = []) {
  let next = 0;
  return text.split(/(?<=\n)/).map((line) => {
    const first = next;
    next += Array.from(line).length;
    const within = spans.filter(([start]) => first <= start && start < next);
    return isolated(line, within.map(([start, end]) => [start - first, end - first]));
  });
}

/** The same for a context. A tag runs left to right, and each of its values in its own order. */
function contextLines(context) {
  return context.split(/(<[^>]*>\n?)/).flatMap((part) => part.startsWith("<") ? tagParts(part) : lines(part));
}

function tagParts(tag) {
  return tag.split(/(?<==")([^"]*)(?=")/).flatMap((part, at) => at % 2 ? cited(part) : [part]);
}

/** A citation or another label. The place that follows a source, as in ", line 3", is kept apart from it. */
function cited(label) {
  return label.split(/(, (?=[a-z]+ )| &gt; )/).map((part, at) => at % 2 ? part : isolated(part));
}

function joined(nodes, separator) {
  return nodes.flatMap((node) => [separator, node]).slice(1);
}
