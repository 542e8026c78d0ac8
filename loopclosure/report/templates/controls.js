// Buttons, keys and the address, all of which change the one selection.

const startsStretch = (row) => row === 0 || stretchAt[row] !== stretchAt[row - 1];
const moves = {
  previous: (steps = 1) => select(selection.query - steps),
  next: (steps = 1) => select(selection.query + steps),
  previousLoop: () => selectNext(-1, hasLoop, "loop"),
  nextLoop: () => selectNext(1, hasLoop, "loop"),
  previousStretch: () => selectNext(-1, startsStretch, "stretch"),
  nextStretch: () => selectNext(1, startsStretch, "stretch"),
  match: () => selection.match !== null && selection.match < ownCount && select(selection.match),
  goTo: () => byId("frame-number").focus(),
};
const keys = {
  arrowleft: "previous", arrowright: "next", p: "previousLoop", n: "nextLoop",
  "[": "previousStretch", "]": "nextStretch", m: "match", g: "goTo",
};

/** On a narrow screen the inspector is a sheet at the bottom, which any selection opens. */
function unfold(isOpen) {
  byId("fold").setAttribute("aria-expanded", isOpen);
  byId("fold").textContent = isOpen ? "Hide" : "Show";
  document.documentElement.classList.toggle("unfolded", isOpen);
}

function selectFromAddress() {
  const wanted = new URLSearchParams(location.hash.slice(1));
  if (!wanted.has("frame")) return;
  const session = run.sessions.find(({ number }) => String(number) === wanted.get("session")) ?? ownSession;
  const match = run.frames.indexOf(wanted.get("match"), session.first);
  const isOnAxis = match >= 0 && match < session.stop && matrixPlot.across.bands.some((band) => band.session === session);
  selectFrame(wanted.get("frame"), isOnAxis ? match : null);
}

let addressTimer;
/** Later, since browsers limit how often the address may change. */
function writeAddress() {
  const { query, match } = selection, parts = [`frame=${run.frames[query]}`];
  if (match !== null) parts.push(`match=${run.frames[match]}`);
  if (match >= ownCount) parts.push(`session=${sessionOf(match).number}`);
  clearTimeout(addressTimer);
  addressTimer = setTimeout(() => history.replaceState(null, "", `#${parts.join("&")}`), 200);
}

document.addEventListener("click", ({ target }) => {
  const { move, query, reason } = target.closest("button")?.dataset ?? {};
  const card = target.closest(".place");
  if (move) moves[move]();
  else if (card) {
    const middle = [...card.querySelectorAll("button")].at(-2) ?? card.querySelector("button");
    select(Number(query ?? middle.dataset.query), null, { place: Number(card.dataset.place) });
  } else if (query) select(...pairNamedBy(target.closest("button").dataset));
  else if (reason) {
    const later = run.reasons.indexOf(reason, selection.query + 1);
    select(later >= 0 ? later : run.reasons.indexOf(reason));
  }
  target.closest(".plot, main button[data-query]")?.scrollIntoView({ block: "nearest" });  // Clear of the sheet.
});
document.addEventListener("keydown", (event) => {
  const move = moves[keys[event.key.toLowerCase()]];
  const isShortcut = (event.ctrlKey || event.metaKey || event.altKey) && !"[]".includes(event.key);  // Some layouts need Alt.
  if (!move || isShortcut || event.metaKey || event.target === byId("frame-number")) return;
  event.preventDefault();
  move(event.shiftKey ? 10 : 1);
});
byId("jump").addEventListener("submit", (event) => {
  event.preventDefault();
  selectFrame(byId("frame-number").value);
  byId("frame-number").blur();
});
byId("frame-number").addEventListener("focus", ({ target }) => target.select());
byId("frame-number").addEventListener("keydown", ({ key, target }) => key === "Escape" && target.blur());
byId("fold").addEventListener("click", () => unfold(byId("fold").getAttribute("aria-expanded") === "false"));
addEventListener("hashchange", selectFromAddress);

for (const key of document.querySelectorAll(".stop-key")) key.hidden = !stops.length;
const swatch = (label) => Object.assign(element("i", {}), { style: `background: ${labelColours.get(label)}` });
byId("place-key").append(run.places.length ? "Places:" : "", ...[...labelColours.keys()].map((label) => element("span", {}, swatch(label), label || "no label")));
for (const card of document.querySelectorAll(".place")) card.querySelector("i").replaceWith(swatch(run.places[card.dataset.place][0]));

const trajectoryPlot = run.plan && new TrajectoryPlot(), matrixPlot = new MatrixPlot(), timelinePlot = new TimelinePlot();
selectionViews.push(showSelection, showSelectedCards);
select(...run.first);
selectionViews.push(() => unfold(true), writeAddress);
selectFromAddress();
