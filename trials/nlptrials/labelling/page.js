const byId = (id) => document.getElementById(id);
const search = byId("search");
const tab = sessionStorage.tab ??= crypto.randomUUID();
const MOST_MATCHES = 9;
let view = null;
let chosen = new Set();  // Where a row may have several labels.
let key = "";
let waiting = false;

function element(name, text) {
  return Object.assign(document.createElement(name), {textContent: text});
}

// A key that comes before the answer is dropped, as it would label a text that was not yet seen.
async function send(path, fields = {}) {
  if (waiting) return;
  waiting = true;
  try {
    const response = await fetch(path, {
      method: "POST",
      headers: key ? {Authorization: `Bearer ${key}`} : {},
      body: JSON.stringify({tab, ...fields}),
    });
    const body = await response.json();
    byId("unlock").hidden = response.status !== 401;
    const locked = key ? "That is not this server's API key." : "This server needs its API key.";
    byId("error").textContent = response.status === 401 ? locked : body.error ?? "";
    if (body.status) show(body);
  } catch {
    byId("error").textContent = "That was not confirmed: the server does not answer. Run the label command again, and reload this page.";
  } finally {
    waiting = false;
  }
}

function show(next) {
  const question = next.question;
  if (question?.row !== view?.question?.row) {
    chosen = new Set(next.several ? question?.has : []);
    search.value = "";
    document.activeElement.blur();
    byId("text").scrollTop = 0;
  }
  view = next;
  document.querySelector("main").hidden = byId("skip").hidden = !question;
  byId("save").hidden = !(question && view.several);
  byId("undo").disabled = !view.can_undo;
  byId("status").replaceChildren(...view.status.map((line) => element("p", line)));
  byId("title").textContent = title(question);
  if (!question) return;
  byId("text").textContent = question.text;
  byId("columns").replaceChildren(...question.columns.map(([name, cell]) => element("bdi", `${name}: ${cell}`)));
  showChoices();
}

function title(question) {
  if (!question) return "No text is left to ask about";
  if (question.has) return `This is labelled ${question.has.join(", ") || "with none"}. Is that right?`;
  return view.several ? "Which labels apply?" : "Which label fits?";
}

const plain = (label) => label.toLowerCase().replace(/[_\s]+/g, " ").trim();

// Each is a label, and what to say beside it.
function choices() {
  const wanted = plain(search.value);
  if (!wanted) {
    const likeliest = new Map(view.question.likeliest.map(([label, chance]) => [label, `${Math.round(100 * chance)}%`]));
    const few = view.labels.length <= MOST_MATCHES ? view.labels : [];
    const all = new Set([...likeliest.keys(), ...few, ...view.question.has ?? [], ...chosen]);
    return [...all].map((label) => [label, likeliest.get(label) ?? ""]);
  }
  const same = view.labels.filter((label) => plain(label) === wanted);
  const near = view.labels.filter((label) => wanted.split(" ").every((word) => plain(label).includes(word)));
  const found = [...new Set([...same, ...near])].slice(0, MOST_MATCHES).map((label) => [label, ""]);
  return same.length ? found : [...found, [search.value.trim(), "add as a new label"]];
}

function showChoices() {
  const searching = Boolean(plain(search.value));
  byId("choices").replaceChildren(...choices().map(([label, remark], place) => {
    const button = document.createElement("button");
    const shortcut = searching ? (place ? "" : "Enter") : (place < 9 ? place + 1 : "");
    button.append(element("kbd", shortcut), element("bdi", label), element("small", remark));
    if (view.several) button.ariaPressed = chosen.has(label);
    button.onclick = () => choose(label);
    return button;
  }));
}

function choose(label) {
  if (!view.several) return answer([label]);
  if (!chosen.delete(label)) chosen.add(label);
  search.value = "";
  search.blur();
  showChoices();
}

const answer = (labels) => send("answer", {row: view.question.row, labels});
byId("save").onclick = () => answer([...chosen]);
byId("skip").onclick = () => answer(null);
byId("undo").onclick = () => send("undo");
search.oninput = showChoices;
byId("unlock").onsubmit = (event) => {
  event.preventDefault();
  key = event.target.elements[0].value;
  send("next");
};

// What a key does, or nothing.
function actionOf(event) {
  const buttons = byId("choices").children;
  if (event.target === search) {
    if (event.key === "Escape") return () => { search.value = ""; search.blur(); showChoices(); };
    return event.key === "Enter" && plain(search.value) ? () => buttons[0].click() : null;
  }
  if (event.key.toLowerCase() === "u") return () => byId("undo").click();
  if (!view.question) return null;
  if (event.key === "/") return () => search.focus();
  if (event.key.toLowerCase() === "s") return () => answer(null);
  if (event.key === "Enter" && view.several && event.target.tagName !== "BUTTON") return () => answer([...chosen]);
  return /^[1-9]$/.test(event.key) ? () => buttons[event.key - 1]?.click() : null;
}

document.addEventListener("keydown", (event) => {
  if (!view || event.ctrlKey || event.metaKey || event.altKey || event.isComposing || event.target.type === "password") return;
  const action = actionOf(event);
  if (!action) return;
  event.preventDefault();
  if (!event.repeat) action();
});

send("next");
