// The similarity of the run's keyframes, down, to all that they could match, across.

class MatrixPlot extends Plot {
  constructor() {
    const isLocalising = run.matrix.columns[0] !== 0 && run.sessions.length > 1;
    const across = [...run.sessions.slice(1), ...(isLocalising ? [] : [ownSession])];
    super("matrix", [Math.min(12 + 7 * run.frames[ownCount - 1].length, 64), run.sessions.length > 1 ? 18 : 4, 6, 20]);
    this.down = new FrameAxis([ownSession]);
    this.across = new FrameAxis(across);
    this.levels = bytesOf(run.matrix.levels);
  }

  pixel([query, match]) { return [this.x(this.across.middle(match)), this.y(this.down.middle(query))]; }

  /** For each pixel along an axis, the index of the sampled row that stands for it. */
  samples(pixels, axis, sampled, shareAt) {
    return Array.from({ length: pixels }, (_, pixel) => (
      lastAtMost(0, sampled.length, (index) => sampled[index], axis.rowAt(shareAt(pixel + 0.5)))));
  }

  drawShading(pen) {
    const width = Math.ceil(this.width), height = Math.ceil(this.height), { rows, columns } = run.matrix;
    const across = this.samples(width, this.across, columns, (x) => this.u(this.left + x));
    const down = this.samples(height, this.down, rows, (y) => this.v(this.top + y));
    const mask = new ImageData(width, height);
    for (let y = 0, at = 3; y < height; y++) {
      for (let x = 0; x < width; x++, at += 4) mask.data[at] = this.levels[down[y] * columns.length + across[x]] ** 2 / 255;
    }
    const layer = element("canvas", { width, height }).getContext("2d");
    layer.putImageData(mask, 0, 0);
    Object.assign(layer, { globalCompositeOperation: "source-in", fillStyle: colour("alike") }).fillRect(0, 0, width, height);
    Object.assign(pen, { fillStyle: colour("page"), imageSmoothingEnabled: false }).fillRect(this.left, this.top, this.width, this.height);
    pen.drawImage(layer.canvas, this.left, this.top);
  }

  draw(pen) {
    this.labelAcross(pen, this.across);
    pen.textAlign = "right";
    for (const [share, label] of this.down.ticks(this.v(this.top), this.v(this.top + this.height), this.height * this.zoom, 36)) {
      pen.fillRect(this.left - 4, this.y(share) - 0.5, 4, 1);
      pen.fillText(label.length > 7 ? `…${label.slice(-6)}` : label, this.left - 6, Math.max(this.y(share), 6));
    }
    const bands = run.sessions.length > 1 ? this.across.bands : [];
    pen.textAlign = "left";
    for (const { session, from, width } of bands) {
      const left = Math.max(this.x(from), this.left), room = Math.min(this.x(from + width), this.left + this.width) - left;
      const labels = session === ownSession ? ["this run"] : [`session ${session.number}`, `${session.number}`];
      pen.fillText(labels.find((label) => pen.measureText(label).width < room - 4) ?? "", left + 2, 8);
    }
    this.clip(pen);
    if (run.matrix.columns.length) this.drawShading(pen);
    pen.fillStyle = colour("rule");
    for (const [from, to] of this.across.stops()) pen.fillRect(this.x(from), this.top, this.x(to) - this.x(from), this.height);
    for (const [from, to] of this.down.stops()) pen.fillRect(this.left, this.y(from), this.width, this.y(to) - this.y(from));
    pen.fillStyle = colour("soft");
    for (const { from } of bands.slice(1)) pen.fillRect(this.x(from) - 0.5, this.top, 1, this.height);
    const size = clamp(this.height * this.zoom / (ownSession.end - ownSession.start), 3, 8);
    this.dots(pen, refusals.map((pair) => this.pixel(pair)), "refused", size);
    this.dots(pen, loops.map((pair) => this.pixel(pair)), "loop", size);
  }

  drawSelection(pen) {
    const [u, v] = this.focus(), x = this.x(u), y = this.y(v);
    this.clip(pen);
    Object.assign(pen, { fillStyle: colour("ink"), strokeStyle: colour("ink"), globalAlpha: 0.45, lineWidth: 2 });
    pen.fillRect(this.left, y - 0.5, this.width, 1);
    if (selection.match === null) return;
    pen.fillRect(x - 0.5, this.top, 1, this.height);
    pen.globalAlpha = 1;
    pen.strokeRect(x - 5, y - 5, 10, 10);
  }

  focus() {
    const across = selection.match === null ? this.centre[0] : this.across.middle(selection.match);
    return [across, this.down.middle(selection.query)];
  }

  /** A loop within a few pixels is what was meant. Above the diagonal, the later frame is the query. */
  pick(x, y) {
    const query = this.down.rowAt(this.v(y)), match = this.across.rowAt(this.u(x));
    if (match < ownCount && match > query) {
      const mirrored = [this.x(this.across.middle(query)), this.y(this.down.middle(match))];
      return this.snapped(...mirrored) ?? [match, query];
    }
    return this.snapped(x, y) ?? [query, match === query ? null : match];
  }

  snapped(x, y) { return nearestTo(x, y, loops.concat(refusals), (pair) => this.pixel(pair), 8); }
}
