const form = document.querySelector("form");
const output = document.querySelector("output");
const OTHERS_SHOWN = 4;
const DARKEST = 50;  // Percent of the colour, for the heaviest word.
const FAILURES = {
  401: "That is not this server's API key.",
  429: "The server is busy. Try again in a moment.",
};
let asking = new AbortController();

function element(name, properties, ...children) {
  const made = Object.assign(document.createElement(name), properties);
  made.append(...children);
  return made;
}

const line = (className, ...children) => element("p", {className}, ...children);
const isolated = (text) => element("bdi", {}, text);
const score = (value) => value.toFixed(4);
const number = (name, value) => element(name, {className: "number"}, score(value));

function headline(text, value) {
  return element("div", {className: "answer"}, isolated(text), value === undefined ? "" : number("span", value));
}

// Offsets count characters, where a JavaScript string counts UTF-16 units.
function marked(text, spans, markOf) {
  const characters = [...text];
  const quoted = element("p", {className: "quoted", dir: "auto"});
  let done = 0;
  for (const span of spans) {
    quoted.append(characters.slice(done, span.start).join(""), markOf(span, characters.slice(span.start, span.end).join("")));
    done = span.end;
  }
  quoted.append(characters.slice(done).join(""));
  return quoted;
}

function scoreTable(labels) {
  const rows = labels.map((each) => element("tr", {}, element("td", {}, isolated(each.label)), number("td", each.score)));
  return element("table", {}, ...rows);
}

function otherLabels(labels) {
  const rest = labels.slice(OTHERS_SHOWN);
  const more = element("details", {}, element("summary", {}, `${rest.length} more`), scoreTable(rest));
  return [labels.length ? scoreTable(labels.slice(0, OTHERS_SHOWN)) : "", rest.length ? more : ""];
}

function remarks(answer) {
  const found = [];
  if (answer.accepted === true) found.push(line("soft", "The model is sure enough for this answer to go unchecked."));
  if (answer.accepted === false) found.push(line("warning", "The model is not sure enough. A person should check this answer."));
  if (answer.truncated) found.push(line("warning", "The text is too long, so the model read only part of it."));
  return found;
}

const wordsPlace = () => form.dataset.explains === "true" ? element("div", {id: "words"}, line("soft", "Weighing the words…")) : "";

// By the task's kind. Each takes the server's answer and the texts, and gives what to show.
const VIEWS = {
  classification: ([first, ...others]) => [headline(first.label, first.score), ...remarks(first), wordsPlace(), ...otherLabels(others)],
  regression: ([first]) => [headline(score(first.score)), ...remarks(first), wordsPlace()],
  multi_label(labels) {
    const chosen = labels.filter((each) => each.chosen).map((each) => headline(each.label, each.score));
    const answer = chosen.length ? chosen : [headline("No label applies")];
    return [...answer, ...remarks(labels[0]), wordsPlace(), ...otherLabels(labels.filter((each) => !each.chosen))];
  },
  token_classification(entities, [text]) {
    if (!entities.length) return [headline("Nothing was found")];
    const markOf = (entity, word) => element("mark", {className: "for", title: score(entity.score)}, word, element("small", {}, isolated(entity.entity_group)));
    return [marked(text, entities, markOf)];
  },
  question_answering(found, [, context]) {
    if (!found.answer) return [headline("The context has no answer", found.score), ...remarks(found)];
    const markOf = (_, words) => element("mark", {className: "for"}, words);
    return [headline(found.answer, found.score), ...remarks(found), marked(context, [found], markOf)];
  },
  plugin: (fields) => [line("quoted", JSON.stringify(fields, null, 2)), wordsPlace()],
};

function shadedWords(answer, texts) {
  const sides = [answer.words, answer.pair_words].filter(Boolean);
  const heaviest = Math.max(...sides.flat().map((word) => Math.abs(word.weight))) || 1;
  function markOf({weight}, word) {
    const share = Math.round(DARKEST * Math.abs(weight) / heaviest);
    if (share < DARKEST / 10) return word;
    const mark = element("mark", {className: weight > 0 ? "for" : "against", title: weight.toPrecision(3)}, word);
    mark.style.setProperty("--share", `${share}%`);
    return mark;
  }
  const [up, down] = form.dataset.kind === "regression" ? ["raise the value", "lower it"] : ["speak for the answer", "against it"];
  const key = element("small", {}, "Words that ", element("mark", {className: "for"}, up), ", and ", element("mark", {className: "against"}, down), ".");
  return [...sides.map((words, side) => marked(texts[side], words, markOf)), key];
}

async function ask(inputs, explain, signal) {
  const key = form.querySelector("input")?.value.trim();
  if (key && !/^[ -~]*$/.test(key)) throw new Error(FAILURES[401]);
  const request = {method: "POST", signal, headers: key ? {Authorization: `Bearer ${key}`} : {}, body: JSON.stringify({inputs, explain})};
  const response = await fetch("predict", request).catch(() => {
    throw new Error("The server does not answer. Check that it is still running, and try again.");
  });
  const body = await response.json().catch(() => ({}));
  if (!response.ok) throw new Error(FAILURES[response.status] ?? body.error ?? `The request failed with status ${response.status}.`);
  return body;
}

function clear() {
  asking.abort();
  asking = new AbortController();
  output.replaceChildren();
  output.ariaBusy = "false";
}

// The answer comes first, as the words of a long text can take seconds.
async function predict() {
  clear();
  const {signal} = asking;
  const texts = [...form.querySelectorAll("textarea")].map((field) => field.value).filter(Boolean);
  output.ariaBusy = "true";
  output.append(line("soft", "Predicting…"));
  try {
    const answer = await ask(texts, false, signal);
    signal.throwIfAborted();
    output.replaceChildren(...VIEWS[form.dataset.kind](answer, texts));
    const place = document.getElementById("words");
    place?.replaceChildren(...shadedWords([await ask(texts, true, signal)].flat()[0], texts));
  } catch (error) {
    if (signal.aborted) return;
    (document.getElementById("words") ?? output).replaceChildren(line("error", error.message));
  }
  if (!signal.aborted) output.ariaBusy = "false";
}

form.addEventListener("input", clear);
form.addEventListener("submit", (event) => {
  event.preventDefault();
  predict();
});
