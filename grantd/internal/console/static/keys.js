// Shortcuts. Everything also works with Tab, Space and Enter. No single key makes a decision.

const rows = () => [...document.querySelectorAll("#view [data-row]")];
const currentRow = () => document.activeElement.closest("[data-row]");

function move(step) {
  const all = rows();
  const row = all[Math.max(all.indexOf(currentRow()) + step, 0)];
  row?.querySelector("a, summary, input:not([type=hidden])")?.focus();
  row?.scrollIntoView({ block: "nearest" });
}

const shortcuts = new Map([
  ["j", () => move(1)],
  ["k", () => move(-1)],
  ["x", () => currentRow()?.querySelector("input[type=checkbox]")?.click()],
  ["/", () => document.querySelector("#view input[type=search]")?.focus()],
]);

addEventListener("keydown", (event) => {
  const typing = event.target.matches("input:not([type=checkbox], [type=radio]), select");
  if (typing || event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return;
  const tab = document.querySelector(`#nav [aria-keyshortcuts="${CSS.escape(event.key)}"]`);
  const action = tab ? () => tab.click() : shortcuts.get(event.key);
  if (!action) return;
  event.preventDefault();
  action();
});
