// A keyframe's picture, or a pair's with its inliers.

const gallery = JSON.parse(byId("gallery-data").textContent);
const picturedRows = Object.keys(gallery.pictures).map(Number);
const usualAspect = gallery.pictures[picturedRows[0]]?.[0] ?? 4 / 3;
const STACKED_ASPECT = 2;

/** The row whose picture is shown for this one: itself, its nearest neighbour that has one, or null. */
function pictureRow(row) {
  if (row >= ownCount || !picturedRows.length) return null;
  const index = lastAtMost(0, picturedRows.length, (at) => picturedRows[at], row);
  const [before, after = Infinity] = picturedRows.slice(index, index + 2);
  return Math.abs(row - before) <= after - row ? before : after;
}

function pictureOf(row, aspect) {
  const shown = pictureRow(row);
  const cell = element("span", { className: "picture" });
  cell.style.aspectRatio = aspect;
  if (shown === null) cell.append(element("span", { className: "blank" }, "A map holds no pictures"));
  else cell.append(element("img", { src: `data:image/jpeg;base64,${gallery.pictures[shown][1]}`, alt: `Frame ${run.frames[shown]}` }));
  const isBorrowed = shown !== null && shown !== row;
  const tag = isBorrowed ? `${run.frames[row]}: neighbour ${run.frames[shown]} shown` : frameName(row);
  cell.append(element("span", { className: isBorrowed ? "tag borrowed" : "tag" }, tag));
  return cell;
}

function inlierLines(encoded, isStacked) {
  const values = new DataView(bytesOf(encoded).buffer);
  const [across, down] = isStacked ? [0, 1] : [1, 0];
  let lines = "", ends = "";
  for (let at = 0; at < values.byteLength; at += 8) {
    const [x, y, u, v] = [0, 2, 4, 6].map((offset) => values.getUint16(at + offset, true) / 65535);
    lines += `M${x} ${y}L${u + across} ${v + down}`;
    ends += `M${x} ${y}h1e-4M${u + across} ${v + down}h1e-4`;
  }
  const shape = (tag, attributes) => {
    const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
    return made;
  };
  const drawing = shape("svg", { viewBox: `0 0 ${1 + across} ${1 + down}`, preserveAspectRatio: "none" });
  drawing.append(shape("path", { class: "lines", d: lines }), shape("path", { class: "ends", d: ends }));
  return drawing;
}

/** Fills `box`, and returns the number of inliers drawn. */
function showPictures(box, query, match) {
  const aspect = gallery.pictures[pictureRow(query)]?.[0] ?? usualAspect;
  const isStacked = aspect >= STACKED_ASPECT;
  box.classList.toggle("stacked", isStacked);
  box.classList.toggle("rejected", !pairsOf(query).some((pair) => pair.match === match && pair.reason === "accepted"));
  box.replaceChildren(...[query, match].filter((row) => row !== null).map((row) => pictureOf(row, aspect)));
  const encoded = gallery.lines[`${query} ${match}`];
  if (encoded) box.append(inlierLines(encoded, isStacked));
  return encoded ? atob(encoded).length / 8 : 0;
}

/** Any picture of a place will do, so a neighbour in the same place is shown as itself. */
function fillCard(box) {
  const [query, match] = pairNamedBy(box.dataset), shown = pictureRow(query);
  if (box.matches(".single") && shown !== null && placeAt[shown] === placeAt[query]) {
    box.dataset.query = shown;
    box.ariaLabel = `Select frame ${run.frames[shown]}`;
  }
  showPictures(box, Number(box.dataset.query), match);
}

const pairNamedBy = ({ query, match }) => [Number(query), match === undefined ? null : Number(match)];

// Those that are folded away wait until they are unfolded and near the screen.
const unfilled = new IntersectionObserver((entries) => {
  for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
    unfilled.unobserve(target);
    fillCard(target);
  }
}, { rootMargin: "600px" });
for (const box of document.querySelectorAll("button.pictures")) {
  if (!box.closest("details")) fillCard(box);
}
for (const folded of document.querySelectorAll("details")) {
  const watch = () => folded.querySelectorAll("button.pictures").forEach((box) => unfilled.observe(box));
  folded.addEventListener("toggle", watch, { once: true });
}
