// The queue's keys. They act on the card in hand.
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
    const { top, bottom } = cards[current].querySelector(".wording").getBoundingClientRect();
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
