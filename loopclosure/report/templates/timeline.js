// The keyframes in order: their places, their outcomes, and how strong each one's best match was.

const KINDS = ["none", "loop", "doubtful", "missed", "gap", "blind", "refused"];  // Where they share a pixel, the last shows.

class TimelinePlot extends Plot {
  constructor() {
    super("timeline", [50, 2, 8, 20], false);
    this.axis = new FrameAxis([ownSession]);
    this.placesHeight = run.places.length ? 26 : 0;
    this.box.style.height = `${116 + this.placesHeight}px`;
    this.scores = run.pairs.map((pairs) => pairs.find((pair) => pair[1] !== "recent")?.[2]);
    this.topScore = this.scores.reduce((top, score) => Math.max(top, score ?? 0), 10);
    this.runs = [];
    for (let row = 0; row < ownCount; row++) {
      if (kindOf(row) === this.runs.at(-1)?.kind) this.runs.at(-1).stop++;
      else this.runs.push({ kind: kindOf(row), start: row, stop: row + 1 });
    }
  }

  /** The left and the width of some rows, within the plot. */
  extent(start, stop) {
    const left = Math.max(this.x(this.axis.at(start)), this.left);
    const right = Math.min(this.x(this.axis.end(stop - 1)), this.left + this.width);
    return right < left ? [0, 0] : [left, Math.max(right - left, 1)];
  }

  bar(pen, start, stop, top, height) {
    const [left, width] = this.extent(start, stop);
    if (width) pen.fillRect(left, top, width, height);
  }

  drawPlaces(pen) {
    pen.textAlign = "left";
    for (const [label, visits] of run.places) {
      for (const visit of visits) {
        const [left, width] = this.extent(...visit);
        pen.fillStyle = labelColours.get(label);
        pen.fillRect(left, this.top, width > 4 ? width - 1 : width, this.placesHeight - 4);
        // A label is whole or absent; the key below names every colour.
        pen.fillStyle = "#1b2230";
        if (width > 20 && pen.measureText(label).width < width - 8) pen.fillText(label, left + 4, this.top + 11);
      }
    }
  }

  draw(pen) {
    const top = this.top + this.placesHeight, bottom = this.top + this.height;
    const scoreY = (score) => bottom - 3 - (bottom - top - 30) * Math.log1p(Math.max(score, 0)) / Math.log1p(this.topScore);
    this.labelAcross(pen, this.axis);
    pen.textAlign = "left";
    if (this.placesHeight) pen.fillText("place", 0, this.top + 11);
    pen.fillText("verdict", 0, top + 8);
    pen.fillText("score", 0, bottom - 6);
    pen.textAlign = "right";
    for (let score = 10; score <= this.topScore; score *= 10) {
      if (scoreY(score) < bottom - 17) Object.assign(pen, { fillStyle: colour("soft") }).fillText(score, this.left - 5, scoreY(score));
      Object.assign(pen, { fillStyle: colour("rule") }).fillRect(this.left, scoreY(score), this.width, 1);
    }
    Object.assign(pen, { fillStyle: colour("rule") }).fillRect(this.left, bottom - 1, this.width, 1);
    this.clip(pen);
    this.drawPlaces(pen);
    for (const kind of KINDS) {
      const runs = this.runs.filter((one) => one.kind === kind), points = [];
      pen.fillStyle = colour(kind);
      for (const { start, stop } of runs) {
        this.bar(pen, start, stop, top, 16);
        for (let row = start; row < stop; row++) {
          if (this.scores[row] !== undefined) points.push([this.x(this.axis.middle(row)), scoreY(this.scores[row])]);
        }
      }
      this.dots(pen, points, kind === "none" ? "ghost" : kind, 2.5);
    }
    pen.fillStyle = colour("card");
    for (const [from, to] of this.axis.stops()) {
      const left = this.x(from), width = this.x(to) - left;
      pen.fillRect(left, top, width, 7);
      pen.fillRect(left, top + 9, width, 7);
    }
  }

  drawSelection(pen) {
    const { query, match, place } = selection, y = this.top + this.placesHeight + 8, x = this.x(this.axis.middle(query));
    pen.beginPath();
    pen.rect(this.left - 6, 0, this.width + 12, this.top + this.height);
    pen.clip();
    pen.fillStyle = colour("ink");
    for (const visit of place === null ? [] : run.places[place][1]) this.bar(pen, ...visit, this.top + this.placesHeight - 6, 3);
    pen.fillRect(x - 0.75, y, 1.5, this.height);
    if (match !== null && match < ownCount) this.marker(pen, this.x(this.axis.middle(match)), y, false);
    this.marker(pen, x, y, true);
  }

  focus() { return [this.axis.middle(selection.query), 0.5]; }

  pick(x, y) {
    const row = this.axis.rowAt(this.u(x));
    return [row, null, { place: y < this.top + this.placesHeight ? placeAt[row] ?? null : null }];
  }
}
