"use strict";
// The run's data, and the one selection that every part of the page shows.
// A row is a keyframe: the run's own come first, and then those of earlier sessions.

const byId = (id) => document.getElementById(id);
const run = JSON.parse(byId("run-data").textContent);
const ownCount = run.reasons.length;
const ownSession = run.sessions[0];
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const bytesOf = (base64) => Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0));

/** An element with these properties. Strings among its children stay text. */
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** The last index from `first` to before `stop` whose key is at most `value`; `first` if there is none. */
function lastAtMost(first, stop, keyOf, value) {
  while (stop - first > 1) {
    const middle = (first + stop) >> 1;
    if (keyOf(middle) <= value) first = middle;
    else stop = middle;
  }
  return first;
}

const sessionOf = (row) => run.sessions.find((session) => row < session.stop);
const frameName = (row) => run.frames[row] + (row < ownCount ? "" : ` of session ${sessionOf(row).number}`);

// Where each row begins on its session's axis. It lasts until the next one does, so a stop is wide.
const starts = run.frames.map((frame, row) => (sessionOf(row).byFrame ? Number(frame) : row - sessionOf(row).first));
const endOf = (row) => (row + 1 < sessionOf(row).stop ? starts[row + 1] : sessionOf(row).end);
// A keyframe that lasts many usual steps is a stop, and the charts leave those frames empty.
const STOP_STEPS = 8;
const usualStep = run.reasons.map((_, row) => endOf(row) - starts[row]).sort((a, b) => a - b)[ownCount >> 1];
const stops = run.reasons.flatMap((_, row) => (endOf(row) - starts[row] > STOP_STEPS * usualStep ? [row] : []));
const rowAt = (session, position) => lastAtMost(session.first, session.stop, (row) => starts[row], position);

/** A keyframe's loops, and then its other candidates. */
function pairsOf(query) {
  return run.pairs[query].map(([match, reason, score, inliers, probability, checks, confirmedBy, poseKind, metres]) => (
    { match, reason, score, inliers, probability, checks, confirmedBy, poseKind, metres }));
}

function pairsWith(...reasons) {
  return run.pairs.flatMap((pairs, query) => pairs.filter((pair) => reasons.includes(pair[1])).map((pair) => [query, pair[0]]));
}

const loops = pairsWith("accepted");
const refusals = pairsWith(...run.byOdometry);
const hasLoop = (row) => run.reasons[row] === "accepted";

const stretchAt = new Array(ownCount);
for (const [start, stop, kind] of run.stretches) stretchAt.fill({ start, stop, kind }, start, stop);
/** The name of a keyframe's colour. */
const kindOf = (row) => (hasLoop(row) ? "loop" : stretchAt[row]?.kind ?? "none");

const placeAt = new Array(ownCount);
const labelColours = new Map();
run.places.forEach(([label, visits], index) => {
  for (const [start, stop] of visits) placeAt.fill(index, start, stop);
  // Hues a golden angle apart, and grey for what has no label.
  const saturation = label === "" || label === "unknown" ? 0 : 55;
  if (!labelColours.has(label)) labelColours.set(label, `hsl(${210 + 137.5 * labelColours.size} ${saturation}% 78%)`);
});

const selection = { query: 0, match: null, place: null };
const selectionViews = [];

/** Without a `match`, the keyframe's best. `place` lights up all of a place's keyframes. */
function select(query, match = null, { place = null, notice = "" } = {}) {
  query = clamp(query, 0, ownCount - 1);
  Object.assign(selection, { query, match: match ?? run.pairs[query][0]?.[0] ?? null, place, notice });
  for (const show of selectionViews) show();
}

/** Select the next keyframe in a direction that passes a test, or say that there is none. */
function selectNext(direction, isWanted, noun) {
  let row = selection.query + direction;
  while (row >= 0 && row < ownCount && !isWanted(row)) row += direction;
  if (row >= 0 && row < ownCount) select(row);
  else select(selection.query, selection.match, { notice: `There is no ${direction > 0 ? "later" : "earlier"} ${noun}.` });
}

/** Select a frame by its number as typed. One that was no keyframe gives the keyframe that stood for it. */
function selectFrame(typed, match = null) {
  const digits = typed.normalize("NFKC").trim().replace(/(?<=\d)[,\s_](?=\d{3}(\D|$))/g, "");
  const refuse = (notice) => select(selection.query, selection.match, { notice });
  if (!/^-?\d+$/.test(digits)) return refuse(`“${typed}” is not a frame number.`);
  const frame = BigInt(digits).toString();
  const row = run.frames.indexOf(frame);
  if (row >= 0 && row < ownCount) return select(row, match);
  if (!ownSession.byFrame) return refuse(`There is no keyframe ${frame}.`);
  const nearest = rowAt(ownSession, Number(frame));
  const wasRead = Number(frame) >= ownSession.start && Number(frame) < ownSession.end;
  const why = wasRead ? "was not a keyframe. This is the last one before it" : "is not in the part that was read. This is the nearest keyframe";
  select(nearest, null, { notice: `Frame ${frame} ${why}.` });
}
