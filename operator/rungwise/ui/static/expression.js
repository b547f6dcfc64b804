// Reads a filter: the language of `constraints`, where a space also means `and`, and = means ==.
// A report has no Python behind it, so it is read here. The tests hold it to Python's answers.

import { own } from "./format.js";
import {
  asTest,
  COMPARISONS,
  calculate,
  compare,
  connect,
  constant,
  FUNCTIONS,
  from,
  list,
  Unreadable,
} from "./operators.js";

/** @type {Record<string, Value>} */
const LITERALS = { true: true, false: false, null: null, True: true, False: false, None: null };
const KEYWORDS = ["and", "or", "not", "in", "if", "else"];
const ENDS = [undefined, "or", "if", "else", ")", "]", ","];
const TOKEN =
  /^(?:'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|(?:\d[\d_]*\.?\d*|\.\d+)(?:e[-+]?\d+)?(?![\w.])|[\p{L}\d_.]+|[<>=!]=|\*\*|\/\/|\S)/iu;
const HINTS = {
  "&": "Write `and`.",
  "|": "Write `or`.",
  "!": "Write `not`.",
  "^": "Write ** for a power.",
  is: "Write ==.",
};

/** A known word is taken whole, so it may hold a slash or a hyphen. @type {(text: string, words: string[]) => string[]} */
function tokensOf(text, words) {
  const tokens = [];
  for (let rest = text.trim(); rest; rest = rest.slice(tokens[tokens.length - 1].length).trimStart()) {
    const [start, plain] = [rest, rest.match(TOKEN)?.[0] ?? rest];
    const fits = (/** @type {string} */ word) =>
      word.length > plain.length && start.startsWith(word) && !/^[\w.]/.test(start.slice(word.length));
    tokens.push(words.filter(fits).sort((a, b) => b.length - a.length)[0] ?? plain);
  }
  return tokens;
}

/** @type {(text: string, words: Map<string, Term>) => Term} */
export function parse(text, words) {
  if (text.length > 2000) throw new Unreadable("A filter may have at most 2,000 characters.");
  const tokens = tokensOf(text, [...words.keys()]);
  const take = (/** @type {string[]} */ ...wanted) => (wanted.includes(tokens[0]) ? tokens.shift() : undefined);

  /** @param {string} token */
  function expect(token) {
    if (!take(token)) throw new Unreadable(`${token} is missing${tokens.length ? ` before ${tokens[0]}` : ""}.`);
  }

  /** @returns {Term} */
  function expression() {
    const chosen = connected("or", () => connected("and", negation));
    if (!take("if")) return chosen;
    const test = asTest(expression());
    expect("else");
    const other = expression();
    const of = (/** @type {Row} */ row) => from([test], (holds) => (holds ? chosen : other).of(row))(row);
    return { kind: chosen.kind, of };
  }

  /** @type {(word: string, part: () => Term) => Term} */
  function connected(word, part) {
    const parts = [part()];
    while (take(word) || (word === "and" && !ENDS.includes(tokens[0]))) parts.push(part());
    return parts.length > 1 ? connect(word, parts) : parts[0];
  }

  /** @returns {Term} */
  function negation() {
    if (take("not")) return { kind: "test", of: from([asTest(negation())], (holds) => !holds) };
    const terms = [sum()];
    const links = [];
    for (let sign = comparisonSign(); sign; sign = comparisonSign()) {
      terms.push(sum());
      links.push(compare(sign, terms[links.length], terms[links.length + 1]));
    }
    return links.length ? connect("and", links) : terms[0];
  }

  const comparisonSign = () =>
    tokens[0] === "not" && tokens[1] === "in" ? tokens.splice(0, 2).join(" ") : take(...Object.keys(COMPARISONS));
  const sum = () => chain(["+", "-"], () => chain(["*", "/", "//", "%"], signed));

  /** @type {(signs: string[], part: () => Term) => Term} */
  function chain(signs, part) {
    let term = part();
    for (let sign = take(...signs); sign; sign = take(...signs)) term = calculate(sign, [term, part()]);
    return term;
  }

  /** @returns {Term} */
  function signed() {
    const sign = take("-", "+");
    if (sign) return calculate(sign, [constant(0), signed()]);
    let term = atom();
    while (take("[")) {
      term = {
        of: from([term, expression()], (all, key) =>
          Array.isArray(all) ? all.at(Number(key)) : own(Object(all), String(key)),
        ),
      };
      expect("]");
    }
    return take("**") ? calculate("**", [term, signed()]) : term;
  }

  /** @param {string} end */
  function items(end) {
    const found = [];
    do if (tokens[0] !== end) found.push(expression());
    while (take(","));
    expect(end);
    return found;
  }

  /** @returns {Term} */
  function atom() {
    const token = tokens.shift();
    if (token === undefined) throw new Unreadable("Something is missing at the end.");
    if (token === "[") return list(items("]"));
    if (token === "(") {
      const first = expression();
      if (take(",")) return list([first, ...items(")")]);
      expect(")");
      return first;
    }
    if (FUNCTIONS.includes(token) && take("(")) return calculate(token, items(")"));
    if (/^(['"]).*\1$/s.test(token)) return constant(token.slice(1, -1).replace(/\\(.)/g, "$1"));
    if (/^[\d.]/.test(token) && Number(token.replaceAll("_", "")) >= 0)
      return constant(Number(token.replaceAll("_", "")));
    if (Object.hasOwn(LITERALS, token)) return constant(LITERALS[token]);
    const known = KEYWORDS.includes(token) ? undefined : words.get(token);
    if (known) return { ...known, word: token };
    throw new Unreadable(complaint(token, words));
  }

  const terms = [];
  while (tokens.length) {
    terms.push(expression());
    if (take(",") && /^\d/.test(tokens[0])) throw new Unreadable("Write a decimal point, or `or` between trials.");
  }
  return connect("and", terms);
}

/** @type {(token: string, words: Map<string, Term>) => string} */
function complaint(token, words) {
  const hint = own(HINTS, token) ?? (/^['"]/.test(token) ? "A quote is not closed." : undefined);
  if (hint || KEYWORDS.includes(token) || !/^[\p{L}_]/u.test(token)) return `Cannot read ${token} there. ${hint ?? ""}`;
  const pairs = (/** @type {string} */ word) =>
    [...` ${word}`].map((_, at) => ` ${word} `.toLowerCase().slice(at, at + 2));
  const likeness = (/** @type {string} */ word) =>
    pairs(word).filter((pair) => pairs(token).includes(pair)).length / (Math.max(word.length, token.length) + 1);
  const [nearest] = [...words.keys()].filter((word) => likeness(word) >= 0.4).sort((a, b) => likeness(b) - likeness(a));
  return `Nothing is called ${token}. ${nearest ? `Did you mean ${nearest}?` : "Text needs quotes."}`;
}
