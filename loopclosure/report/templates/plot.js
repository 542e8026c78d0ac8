// What the three charts share: two canvases, zooming, dragging, picking and axes.

const FONT = "12px system-ui, sans-serif";
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

/** The largest of 1, 2, 5, 10, 20 ... that is at most `limit`. */
function roundStep(limit) {
  const decade = 10 ** Math.floor(Math.log10(limit));
  return decade * [5, 2, 1].find((step) => step * decade <= limit * 1.0001);
}

/** Sessions laid end to end on 0 to 1, each as long as its frames. */
class FrameAxis {
  constructor(sessions) {
    const lengths = sessions.map((session) => session.end - session.start);
    const least = Math.max(...lengths) / 4;  // A short session beside a long one stays wide enough to pick from.
    const total = lengths.reduce((sum, length) => sum + Math.max(length, least), 0);
    let from = 0;
    this.bands = sessions.map((session, index) => {
      const width = Math.max(lengths[index], least) / total;
      return { session, from: (from += width) - width, width, perFrame: width / lengths[index] };
    });
  }

  at(row, position = starts[row]) {
    const band = this.bands.find(({ session }) => row >= session.first && row < session.stop);
    return band.from + (position - band.session.start) * band.perFrame;
  }

  /** The middle of the keyframe's own frame. */
  middle(row) { return this.at(row, starts[row] + 0.5); }

  end(row) { return this.at(row, endOf(row)); }

  /** The shares between which each of the run's stops lies. */
  stops() {
    const rows = this.bands.some(({ session }) => session === ownSession) ? stops : [];
    return rows.map((row) => [this.at(row, starts[row] + usualStep), this.end(row)]);
  }

  rowAt(share) {
    const band = this.bands.findLast(({ from }) => from <= share) ?? this.bands[0];
    return rowAt(band.session, band.session.start + (share - band.from) / band.perFrame);
  }

  /** [share, label] for round frame numbers between two shares, when the whole axis is `pixels` long. */
  ticks(low, high, pixels, spacing) {
    return this.bands.flatMap(({ session, from, width, perFrame }) => {
      const step = Math.max(1, roundStep(2.5 * spacing / (pixels * perFrame)));
      const position = (share) => session.start + (share - from) / perFrame - 0.5;
      const last = Math.min(position(Math.min(high, from + width)), session.end - 1), ticks = [];
      for (let at = Math.ceil(position(Math.max(low, from)) / step) * step; at <= last; at += step) {
        ticks.push([this.at(session.first, at + 0.5), session.byFrame ? String(at + 0) : run.frames[session.first + at + 0]]);
      }
      return ticks;
    });
  }
}

/**
 * Its content spans 0 to 1 in `u` and `v`, inside `margins` (left, top, right, bottom).
 * A subclass has `draw`, `drawSelection`, `focus` (the selection's u and v), and `pick` ([query, match] at a pixel).
 */
class Plot {
  constructor(name, margins, zoomsDown = true) {
    Object.assign(this, { margins, zoomsDown, box: byId(`${name}-plot`), zoom: 1, centre: [0.5, 0.5] });
    [this.content, this.overlay] = [...this.box.querySelectorAll("canvas")].map((canvas) => canvas.getContext("2d"));
    this.tip = this.box.querySelector(".tip");
    this.zoomButtons = [...byId(`${name}-zoom`).children];
    for (const button of this.zoomButtons) button.addEventListener("click", () => this.zoomOnSelection(button.dataset.zoom));
    this.listen();
    new ResizeObserver(() => this.resize()).observe(this.box);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.redraw());
    selectionViews.push(() => this.follow());
  }

  resize() {
    const { clientWidth, clientHeight } = this.box, [left, top, right, bottom] = this.margins;
    Object.assign(this, { left, top, width: clientWidth - left - right, height: clientHeight - top - bottom });
    for (const pen of [this.content, this.overlay]) {
      Object.assign(pen.canvas, { width: clientWidth * devicePixelRatio, height: clientHeight * devicePixelRatio });
      pen.scale(devicePixelRatio, devicePixelRatio);
    }
    this.redraw();
  }

  x(u) { return this.left + this.width * (0.5 + (u - this.centre[0]) * this.zoom); }
  y(v) { return this.top + this.height * (0.5 + (v - this.centre[1]) * this.zoom); }
  u(x) { return this.centre[0] + ((x - this.left) / this.width - 0.5) / this.zoom; }
  v(y) { return this.centre[1] + ((y - this.top) / this.height - 0.5) / this.zoom; }

  view(zoom, centre) {
    this.zoom = clamp(zoom, 1, Math.max(8, run.frames.length / 8));
    this.centre = centre.map((share) => clamp(share, 0.5 / this.zoom, 1 - 0.5 / this.zoom));
    this.redraw();
  }

  zoomOnSelection(factor) { this.view(this.zoom * factor, this.focus() ?? this.centre); }

  follow() {
    const focus = this.focus();
    const isOutside = (axis) => Math.abs(focus[axis] - this.centre[axis]) * this.zoom > 0.5;
    if (focus && (isOutside(0) || (this.zoomsDown && isOutside(1)))) this.view(this.zoom, focus);
    else this.paint(this.overlay, this.drawSelection);
  }

  redraw() {
    this.box.classList.toggle("zoomed", this.zoom > 1);
    this.zoomButtons[0].disabled = this.zoom === 1;
    this.paint(this.content, this.draw);
    this.paint(this.overlay, this.drawSelection);
  }

  paint(pen, draw) {
    if (!(this.width > 0)) return;
    pen.clearRect(0, 0, pen.canvas.width / devicePixelRatio, pen.canvas.height / devicePixelRatio);
    pen.save();
    Object.assign(pen, { font: FONT, lineJoin: "bevel", textBaseline: "middle" });
    draw.call(this, pen);
    pen.restore();
  }

  clip(pen) {
    pen.beginPath();
    pen.rect(this.left, this.top, this.width, this.height);
    pen.clip();
  }

  /** Squares at [x, y] points. Those off the plot, or on a pixel that has one, cost nothing. */
  dots(pen, points, name, size) {
    const taken = new Set();
    pen.fillStyle = colour(name);
    for (const [x, y] of points) {
      const pixel = Math.round(x) * 8192 + Math.round(y);
      if (x < 0 || y < 0 || x > this.left + this.width + 20 || y > this.top + this.height + 20 || taken.has(pixel)) continue;
      taken.add(pixel);
      pen.fillRect(x - size / 2, y - size / 2, size, size);
    }
  }

  /** The selected keyframe is a disc, and its match a ring. */
  marker(pen, x, y, isQuery) {
    pen.beginPath();
    pen.arc(x, y, 5, 0, 2 * Math.PI);
    Object.assign(pen, { fillStyle: colour(isQuery ? "ink" : "card"), strokeStyle: colour(isQuery ? "card" : "ink"), lineWidth: 2 });
    pen.fill();
    pen.stroke();
  }

  /** Frame numbers below the content. One that would touch the one before is left out. */
  labelAcross(pen, axis) {
    const bottom = this.top + this.height, room = 24 + 7 * run.frames[ownCount - 1].length;
    Object.assign(pen, { fillStyle: colour("soft"), textAlign: "center" });
    let free = -Infinity;
    for (const [share, label] of axis.ticks(this.u(this.left), this.u(this.left + this.width), this.width * this.zoom, room)) {
      const x = this.x(share), half = pen.measureText(label).width / 2;
      if (x - half < Math.max(free, 0) || x + half > this.box.clientWidth) continue;
      pen.fillRect(x - 0.5, bottom, 1, 4);
      pen.fillText(label, x, bottom + 12);
      free = x + half + 6;
    }
  }

  listen() {
    const { box } = this;
    const pixel = (event) => {
      const { left, top } = box.getBoundingClientRect();
      return [event.clientX - left, event.clientY - top];
    };
    let drag = null;
    box.addEventListener("pointerdown", (event) => { drag = { from: pixel(event), centre: this.centre, hasMoved: false }; });
    box.addEventListener("pointermove", (event) => {
      const [x, y] = pixel(event);
      if (drag && event.buttons && (drag.hasMoved ||= Math.hypot(x - drag.from[0], y - drag.from[1]) > 5)) {
        this.tip.hidden = true;
        if (this.zoom === 1) return this.choose(x, y);
        const moved = [(x - drag.from[0]) / this.width, (y - drag.from[1]) / this.height];
        this.view(this.zoom, drag.centre.map((share, axis) => share - moved[axis] / this.zoom));
      } else if (event.pointerType === "mouse") this.showTip(x, y);
    });
    box.addEventListener("pointerleave", () => { this.tip.hidden = true; });
    box.addEventListener("click", (event) => drag?.hasMoved || this.choose(...pixel(event)));
    box.addEventListener("wheel", (event) => {
      if (!event.ctrlKey && !event.metaKey) return;  // The plain wheel scrolls the page. A pinch comes with Ctrl.
      event.preventDefault();
      const [x, y] = pixel(event), fixed = [this.u(x), this.v(y)];
      const factor = Math.max(2 ** clamp(-event.deltaY / 100, -1, 1), 1 / this.zoom);
      this.view(this.zoom * factor, fixed.map((share, axis) => share + (this.centre[axis] - share) / factor));
    }, { passive: false });
    box.addEventListener("keydown", (event) => {
      const actions = {
        "+": () => this.zoomOnSelection(2), "=": () => this.zoomOnSelection(2), "-": () => this.zoomOnSelection(0.5),
        Home: () => select(0), End: () => select(ownCount - 1),
      };
      if (!(event.key in actions) || event.ctrlKey || event.metaKey) return;
      event.preventDefault();
      actions[event.key]();
    });
  }

  choose(x, y) {
    const picked = this.pick(x, y);
    if (picked) select(...picked);
  }

  showTip(x, y) {
    const [query, match = null, { place = null } = {}] = this.pick(x, y) ?? [];
    this.tip.hidden = query === undefined;
    if (this.tip.hidden) return;
    const about = match !== null ? `and ${frameName(match)}` : `· ${place === null ? run.reasons[query] : run.places[place][0]}`;
    this.tip.textContent = `${run.frames[query]} ${about}`;
    const left = clamp(x + 12, 0, this.box.clientWidth - this.tip.offsetWidth);
    this.tip.style.translate = `${left}px ${Math.max(y - 28, 0)}px`;
  }
}

/** The item whose [x, y] is nearest to a pixel and within `reach` of it, or undefined. */
function nearestTo(x, y, items, pointOf, reach = Infinity) {
  let nearest, least = reach ** 2;
  for (const item of items) {
    const point = pointOf(item), squared = point ? (point[0] - x) ** 2 + (point[1] - y) ** 2 : Infinity;
    if (squared < least) [nearest, least] = [item, squared];
  }
  return nearest;
}
