// Comforts only: every page works without this script.
const all = (selector, root = document) => [...root.querySelectorAll(selector)];

all("[data-submit]").forEach((field) => field.addEventListener("change", () => field.form.requestSubmit()));
all("[data-select]").forEach((field) => field.addEventListener("focus", () => field.select()));
all("[data-tick-all]").forEach((box) =>
  box.addEventListener("change", () => all("[data-key=x]").forEach((one) => (one.checked = box.checked))),
);
all("[data-close]").forEach((button) => button.addEventListener("click", () => button.parentElement.remove()));
all("[data-failed]:not(:has([aria-invalid]))").forEach((form) => form.scrollIntoView({ block: "center" }));

// A person's key spends the operator's tokens only if somebody ticks that.
all("[data-role]").forEach((role) =>
  role.addEventListener("change", () => all("[name=gateway]", role.form).forEach((box) => (box.checked = role.value === "app"))),
);

// Behind a proxy, only the browser knows the service's address.
const ownAddress = new URL(`${document.body.dataset.root}/..`, location).href.replace(/\/$/, "");
all("[data-own-address]").forEach((one) => (one[one.form ? "value" : "textContent"] = ownAddress));

const typedIn = new Set();
document.addEventListener("input", ({ target }) => target.form?.matches("[data-typed]") && typedIn.add(target.form));
// The answer to a second sending would replace the first one's notice, and its Undo.
const sent = new Set();
document.addEventListener("submit", (event) => {
  if (sent.has(event.target)) return event.preventDefault();
  const { confirm: question, busy } = event.submitter?.dataset ?? {};
  const losesTyping = [...typedIn].some((form) => form !== event.target);
  const aboutChoice = event.target.querySelector("option[data-confirm]:checked")?.dataset.confirm;
  const questions = [losesTyping && document.body.dataset.unsaved, question, aboutChoice].filter(Boolean);
  if (!questions.every((text) => confirm(text))) return event.preventDefault();
  if (busy) event.submitter.textContent = busy;
  if (event.target.elements.once?.value) sent.add(event.target);
  // If no answer comes, it can be sent again.
  setTimeout(() => sent.delete(event.target), 10000);
});

document.addEventListener("click", (event) => {
  if (typedIn.size && event.target.closest("a[href]") && !confirm(document.body.dataset.unsaved)) event.preventDefault();
});

// The second half of a double click could land on the next page's button.
document.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("form[method=post] button")) event.preventDefault();
});

// On a tick box, Chromium's Enter passes over a form's disabled first button, and presses the next.
document.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && event.target.matches("[type=checkbox], [type=radio]")) event.preventDefault();
});

// The demo hands its key over in the fragment, which is never sent to a server.
const keyField = document.querySelector("#key");
if (keyField && location.hash.startsWith("#key=")) {
  keyField.value = location.hash.slice(5);
  history.replaceState(null, "", location.pathname);
}

all("[data-poll]").forEach((status) => {
  const timer = setInterval(async () => {
    const reply = await fetch(status.dataset.poll);
    if (!reply.ok || reply.redirected) return clearInterval(timer);
    const arrived = await reply.json();
    if (arrived === true) clearInterval(timer);
    if (arrived) {
      status.textContent = arrived === true ? status.dataset.arrived : arrived;
      status.className = arrived === true ? "notice good" : "notice bad";
    }
  }, 1500);
});

// Work that is under way: its part of the page is fetched again until it has ended.
const refresh = async (pause) => {
  if (!all("[data-refresh]").length) return;
  const reply = await fetch(document.body.dataset.page).catch(() => null);
  const fresh = new DOMParser().parseFromString(reply?.ok ? await reply.text() : "", "text/html");
  for (const part of reply?.ok ? all("[data-refresh]") : []) {
    const now = fresh.getElementById(part.id);
    if (!now) part.remove();
    else if (now.textContent !== part.textContent) part.replaceWith(now);
  }
  setTimeout(refresh, pause, Math.min(pause * 1.1, 15000));
};
setTimeout(refresh, 1000, 1000);

const cards = all(".queued");
if (cards.length) {
  let current = 0;
  const choose = (position) => {
    current = Math.max(0, Math.min(cards.length - 1, position));
    cards.forEach((card, i) => card.classList.toggle("current", i === current));
  };
  choose(cards.findIndex((card) => `#${card.id}` === location.hash));
  cards.forEach((card, i) => card.addEventListener("focusin", () => choose(i)));
  document.addEventListener("keydown", (event) => {
    const isTyping = event.target.matches("textarea, select, input:not([type=checkbox])");
    if (event.key === "Escape" && !event.isComposing) cards[current].focus({ preventScroll: true });
    if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
    const move = { j: 1, k: -1 }[event.key];
    const control = all("[data-key]", cards[current]).find((one) => one.dataset.key === event.key);
    const { top, bottom } = cards[current].querySelector("dl").getBoundingClientRect();
    if (move) {
      choose(current + move);
      cards[current].focus();
    } else if (control && (bottom < 0 || top > innerHeight)) {
      // Only wording that is in view is decided on, so the first press shows it.
      cards[current].scrollIntoView();
    } else if (control && !event.repeat) {
      event.preventDefault();
      control.click();
      if (event.key === "e") cards[current].querySelector("textarea").focus();
    }
  });
}
