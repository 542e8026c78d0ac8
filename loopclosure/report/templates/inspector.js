// The selected keyframe, its match and the verdict, in words and pictures.

const figure = (value) => (typeof value === "number" ? String(Math.abs(value) >= 100 ? Math.round(value) : +value.toPrecision(3)) : value ?? "");
const percent = (share) => (share > 0.995 ? "over 99%" : share < 0.005 ? "under 1%" : `${Math.round(100 * share)}%`);
const MOST_LINKS = 8;

function pairLink(query, match, text) {
  const link = element("button", { className: "link" }, text);
  Object.assign(link.dataset, match === null ? { query } : { query, match });
  return link;
}

function listed(links) {
  const more = links.length > MOST_LINKS ? [` and ${links.length - MOST_LINKS} more`] : [];
  return [...links.slice(0, MOST_LINKS).flatMap((link) => [", ", link]).slice(1), ...more];
}

function poseText({ poseKind, metres }) {
  if (poseKind === null) return run.hasCamera ? "none" : "none, since there is no calibration";
  const known = { direction: "rotation and direction, but no distance", rotation: "rotation only", similarity: "up to scale" };
  return known[poseKind] ?? `${poseKind}, ${figure(metres)} m apart`;
}

/** [term, ...content] for each thing that is known of the selection. */
function selectedFacts(pair, drawn) {
  const { query, match } = selection, facts = [];
  if (pair) {
    const inliers = `${pair.inliers} inlier${pair.inliers === 1 ? "" : "s"}`;
    const sample = drawn && drawn < pair.inliers ? ` (${drawn} drawn)` : pair.inliers && !drawn ? " (not drawn)" : "";
    const probability = pair.probability === null ? "" : `probability ${percent(pair.probability)}, `;
    facts.push(["evidence", `${probability}score ${figure(pair.score)}, ${inliers}${sample}`]);
    if (pair.confirmedBy) facts.push(["confirmed by", pair.confirmedBy], ["pose", poseText(pair)]);
  }
  const ends = [query, match].map((row) => run.plan?.points[row]);
  if (ends.every(Boolean) && !pair?.metres && !run.plan.apart.includes(sessionOf(match).number)) {
    const distance = Math.hypot(ends[0][0] - ends[1][0], ends[0][1] - ends[1][1]) * run.plan.step;
    facts.push(["trajectory", `${figure(distance)} ${run.plan.unit} apart, seen from above`]);
  }
  const seconds = run.seconds[query] === null ? [] : [`${run.seconds[query]} s after the first`];
  const identity = [...run.names.slice(query, query + 1), ...seconds].join(", ");
  if (identity) facts.push(["keyframe", identity]);
  if ([query, match].some((row) => row !== null && ![row, null].includes(pictureRow(row)))) {
    facts.push(["picture", `A neighbour's: to stay small, the page holds ${picturedRows.length.toLocaleString("en")} of ${ownCount.toLocaleString("en")}.`]);
  }
  if (placeAt[query] !== undefined) {
    const card = document.querySelector(`.place[data-place="${placeAt[query]}"] .label`);
    facts.push(["place", card.textContent]);
  }
  const others = pairsOf(query).filter((other) => other.match !== match);
  const otherLinks = others.map((other) => pairLink(query, other.match, `${frameName(other.match)} (${other.reason})`));
  if (others.length) facts.push([pair ? "also tried" : "it tried", ...listed(otherLinks)]);
  const later = loops.filter((loop) => loop[1] === query);
  if (later.length) facts.push(["seen again in", ...listed(later.map(([row]) => pairLink(row, query, run.frames[row])))]);
  const stretch = stretchAt[query] && document.querySelector(`.stretch[data-start="${stretchAt[query].start}"]`);
  if (stretch) facts.push(["stretch", `${stretch.querySelector(".link").textContent}. ${stretch.querySelector(".finding").textContent}`]);
  return facts;
}

/** The stages that decide go into the table, and those that only inform are folded away. */
function showChecks(checks) {
  const stages = checks ? run.checkLayouts[checks[0]] : [], rows = [], measured = [];
  stages.forEach(([stage, outcome], index) => {
    const value = String(checks[1 + index]);
    if (!outcome) return measured.push(element("div", {}, element("span", {}, stage), element("span", {}, value)));
    const numbers = [value, String(checks[1 + stages.length + rows.length])].map((text) => element("td", { className: "number" }, text));
    const className = outcome.toLowerCase().replaceAll(" ", "-");
    rows.push(element("tr", { className }, element("td", {}, stage), ...numbers, element("td", {}, outcome)));
  });
  byId("checks").hidden = !rows.length;
  byId("checks").tBodies[0].replaceChildren(...rows);
  byId("short").hidden = !byId("checks").querySelector(".short");
  byId("measured").hidden = !measured.length;
  byId("measured").lastElementChild.replaceChildren(...measured);
}

function showSelection() {
  const { query, match, notice } = selection;
  const pair = pairsOf(query).find((one) => one.match === match), reason = pair?.reason ?? run.reasons[query];
  const isUntried = match !== null && !pair, isLoop = reason === "accepted" && !isUntried;
  const badge = element("span", { className: "badge" }, isUntried ? "Not tried" : isLoop ? "Loop" : `No loop: ${reason}`);
  badge.style.setProperty("--kind", `var(--${isLoop ? "loop" : isUntried || hasLoop(query) ? "none" : kindOf(query)})`);
  byId("verdict").replaceChildren(element("b", {}, `Frame ${run.frames[query]}${match === null ? "" : ` and ${frameName(match)}`}`), " ", badge);
  byId("frame-number").value = run.frames[query];
  Object.assign(byId("notice"), { textContent: notice, hidden: !notice });
  const drawn = showPictures(byId("selected-pictures"), query, match);
  const [meaning, advice] = byId(`reason-${reason}`).content.cloneNode(true).children;
  const untried = `This pair was not among the keyframe's best candidates. Its own verdict is ${reason}: `;
  byId("meaning").replaceChildren(isUntried ? untried : "", meaning);
  byId("meaning").hidden = isLoop;
  byId("advice").replaceChildren(element("b", {}, "If it should be a loop: "), advice);
  byId("advice").hidden = hasLoop(query);
  const facts = selectedFacts(pair, drawn).flatMap(([term, ...content]) => [element("dt", {}, term), element("dd", {}, ...content)]);
  byId("selected-facts").replaceChildren(...facts);
  showChecks(pair?.checks);
  byId("command").hidden = match === null;
  if (match !== null) {
    const session = match < ownCount && run.sessions.length === 1 ? "" : ` --session ${sessionOf(match).number}`;
    byId("command").firstChild.textContent = `${run.explain} ${run.frames[query]} ${run.frames[match]}${session}`;
  }
}

/** Marks the cards that show the selection. */
function showSelectedCards() {
  for (const card of document.querySelectorAll("article.current")) card.classList.remove("current");
  const { query, match, place } = selection;
  const shown = document.querySelectorAll(`main [data-query="${query}"][data-match="${match}"], .place[data-place="${place}"]`);
  for (const part of shown) part.closest("article").classList.add("current");
}
