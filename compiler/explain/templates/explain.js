const parts = [...document.querySelectorAll("[data-lines]")];
const linesOf = (part) => part.dataset.lines.split(" ");
let chosen = null;

// An equation or a box stands for its own line, which it lists first. A kernel stands for all that it computes.
function choose(part) {
  chosen = part === chosen ? null : part;
  const lines = !chosen ? [] : chosen.dataset.name ? linesOf(chosen).slice(0, 1) : linesOf(chosen);
  for (const other of parts) other.classList.toggle("lit", linesOf(other).some((line) => lines.includes(line)));
  for (const pane of document.querySelectorAll(".pane")) {
    const lit = [...pane.querySelectorAll(".lit")].filter((other) => !other.closest("details:not([open])"));
    const first = lit.find((other) => other.dataset.name && other.dataset.name === chosen.dataset.name) ?? lit[0];
    if (first && !pane.contains(chosen)) reveal(first, pane);
  }
}

// Moves only this pane, where scrollIntoView would also move the page, or the notebook around it.
function reveal(part, pane) {
  const [box, frame] = [part.getBoundingClientRect(), pane.getBoundingClientRect()];
  if (box.top < frame.top || box.bottom > frame.bottom) pane.scrollTop += box.top - frame.top - frame.height / 4;
  if (box.left < frame.left || box.left > frame.right - 40) pane.scrollLeft += box.left - frame.left - frame.width / 2;
}

document.addEventListener("click", ({ target }) => {
  const part = target.closest("[data-lines]");
  if (part && getSelection().isCollapsed) choose(part);
});
document.addEventListener("keydown", ({ key, target }) => {
  if (key === "Escape") choose(null);
  if (key === "Enter" && target.matches("[data-lines]")) choose(target);
});
