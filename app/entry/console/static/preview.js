// Shows how a file would be read. The file stays in the browser, and is sent again after each choice.
const previewed = document.querySelector("[data-previewed]");
const importButton = previewed.querySelector("button.primary");
const shownPreview = () => previewed.querySelector("#preview");
let underWay;

previewed.addEventListener("formdata", ({ formData }) =>
  shownPreview().querySelectorAll("select:not([data-chosen])").forEach((one) => formData.delete(one.name)),
);

previewed.addEventListener("change", async ({ target }) => {
  if (!["file", "encoding", "update"].includes(target.name) && !shownPreview().contains(target)) return;
  target.dataset.chosen = "";
  // These give the file other columns.
  if (["file", "encoding"].includes(target.name)) shownPreview().replaceChildren();
  if (["no_header", "sheet"].includes(target.name)) shownPreview().querySelectorAll("[name*=':']").forEach((one) => delete one.dataset.chosen);
  underWay?.abort();
  importButton.disabled = previewed.elements.file.files.length > 0;
  if (!importButton.disabled) return;
  const body = new FormData(previewed);
  body.set("dry_run", "true");
  body.delete("trusted");
  const waiting = shownPreview().querySelector(".running") ?? shownPreview().appendChild(document.createElement("p"));
  Object.assign(waiting, { className: "tag running", textContent: shownPreview().dataset.busy });
  const { signal } = (underWay = new AbortController());
  const html = await fetch(previewed.action, { method: "POST", body, signal }).then((reply) => reply.text()).catch(() => "");
  if (signal.aborted) return;
  const fresh = new DOMParser().parseFromString(html, "text/html").getElementById("preview");
  const focused = document.activeElement.name;
  if (fresh) shownPreview().replaceChildren(...fresh.childNodes);
  waiting.remove();
  previewed.elements[focused]?.focus({ preventScroll: true });
  importButton.disabled = false;
});
