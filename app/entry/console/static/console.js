// Comforts only: but for the sign-in link, every page works without this script.
const all = (selector, root = document) => [...root.querySelectorAll(selector)];

all("[data-submit]").forEach((field) => field.addEventListener("change", () => field.form.requestSubmit()));
all("[data-tick-all]").forEach((box) =>
  box.addEventListener("change", () => all("[data-key=x]").forEach((one) => (one.checked = box.checked))),
);
all("[data-close]").forEach((button) => button.addEventListener("click", () => button.parentElement.remove()));
all("[data-focus]").forEach((field) => {
  const fold = field.closest("details");
  fold.addEventListener("toggle", () => fold.open && field.focus());
});
// Until the page has loaded, the browser keeps to the address's fragment.
addEventListener("load", () =>
  (document.querySelector("[aria-invalid], .theirs, #new-answer") ?? document.querySelector("[data-failed]"))?.scrollIntoView({ block: "center" }),
);

// The clipboard API is missing on plain HTTP, where many teams run this.
all("[data-copy]").forEach((button) =>
  button.addEventListener("click", () => {
    button.parentElement.querySelector("input, textarea").select();
    if (document.execCommand("copy")) button.textContent = button.dataset.copy;
  }),
);

// Times are shown in the reader's zone. The sign-in page sets it before any is shown.
const consolePath = new URL(`${document.body.dataset.root}/`, location).pathname.slice(0, -1);
document.cookie = `hindsight_zone=${Intl.DateTimeFormat().resolvedOptions().timeZone}; path=${consolePath}; max-age=31536000; samesite=lax`;

// Behind a proxy, only the browser knows the service's address.
const ownAddress = new URL(`${document.body.dataset.root}/..`, location).href.replace(/\/$/, "");
all("[data-own-address]").forEach((one) => (one[one.matches("input") ? "value" : "textContent"] = ownAddress + one.dataset.ownAddress));

const ownPage = new URL(document.body.dataset.page, location);

// A page that answers a form takes its own address, or Back would lead to the browser's error page.
if ("isReply" in document.body.dataset) {
  // Relative addresses would then lead elsewhere. That includes the icon's, which is fetched late.
  for (const name of ["href", "action", "formaction", "data-page"]) {
    all(`[${name}]:not([rel=stylesheet])`).forEach((one) => one.setAttribute(name, new URL(one.getAttribute(name), location)));
  }
  history.replaceState(null, "", document.body.dataset.page + location.hash);
}

// The link back to a list leads to the filters and the page that this tab last showed of it.
const memoryOf = (address) => `list ${document.body.dataset.workspace} ${new URL(address, location).pathname}`;
const rememberList = () => {
  if (document.querySelector("[role=search], .pages")) sessionStorage.setItem(memoryOf(ownPage), ownPage.search);
};
all("a.back").forEach((link) => (link.search ||= sessionStorage.getItem(memoryOf(link.href)) ?? ""));
addEventListener("pageshow", rememberList);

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

// A one-time link carries its token in the fragment, which is never sent to a server.
const signInByLink = () => {
  const field = document.querySelector("[name=link]");
  if (!field || !location.hash.startsWith("#link=")) return;
  field.value = location.hash.slice("#link=".length);
  history.replaceState(null, "", location.pathname);
  field.form.submit();
};
signInByLink();
addEventListener("hashchange", signInByLink);

// The demo hands over its key. It is not sent unasked, since any link could hold a stranger's.
const keyField = document.querySelector("#key");
if (keyField && location.hash.startsWith("#key=")) {
  keyField.value = location.hash.slice("#key=".length);
  history.replaceState(null, "", location.pathname);
}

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
  setTimeout(refresh, pause, Math.min(pause * 1.05, 5000));
};
setTimeout(refresh, 1000, 1000);
