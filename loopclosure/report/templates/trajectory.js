// The routes from above, with their loops.

class TrajectoryPlot extends Plot {
  constructor() {
    super("trajectory", [14, 16, 14, 40]);
    this.showsOdometry = false;
    const buttons = [...(byId("routes")?.children ?? [])];
    buttons.forEach((button, index) => button.addEventListener("click", () => {
      this.showsOdometry = index === 1;
      for (const other of buttons) other.setAttribute("aria-pressed", other === button);
      byId("route-name").textContent = button.textContent;
      byId("ghost-name").textContent = buttons[1 - index].textContent;
      this.redraw();
    }));
  }

  redraw() {
    // Pixels for each of the plan's units, before zooming. It is the same across and down.
    this.fit = Math.min(this.width / (run.plan.size[0] || 1), this.height / (run.plan.size[1] || 1), 1);
    super.redraw();
  }

  shares(row, odometry = this.showsOdometry) {
    const point = (odometry && row < ownCount ? run.plan.odometry : run.plan.points)[row];
    const { size } = run.plan, { fit } = this;
    return point && [0.5 + (point[0] - size[0] / 2) * fit / this.width, 0.5 + (point[1] - size[1] / 2) * fit / this.height];
  }

  pixel(row, odometry) {
    const shares = this.shares(row, odometry);
    return shares && [this.x(shares[0]), this.y(shares[1])];
  }

  /** A line through the rows, broken where one has no pose. Steps of under a pixel are skipped. */
  route(pen, first, stop, name, lineWidth, odometry) {
    Object.assign(pen, { strokeStyle: colour(name), lineWidth, lineCap: "round" });
    pen.beginPath();
    let last = null, steps = 0;
    for (let row = first; row < stop; row++) {
      const point = this.pixel(row, odometry);
      if (point && last && Math.abs(point[0] - last[0]) + Math.abs(point[1] - last[1]) < 1.5 && row + 1 < stop) continue;
      if (point && this.crosses(last ?? point, point)) {
        pen.moveTo(...(last ?? [point[0] - 0.1, point[1]]));
        pen.lineTo(...point);
        // One long path that crosses itself is far slower to draw than many short ones.
        if (++steps % 64 === 0) { pen.stroke(); pen.beginPath(); }
      }
      last = point;
    }
    pen.stroke();
  }

  crosses([x, y], [u, v]) {
    const right = this.width + 28, bottom = this.height + 56;
    return Math.max(x, u) >= 0 && Math.min(x, u) <= right && Math.max(y, v) >= 0 && Math.min(y, v) <= bottom;
  }

  links(pen, pairs, name) {
    Object.assign(pen, { strokeStyle: colour(name), lineWidth: 1 });
    const drawn = new Set(), marks = [];
    for (const [query, match] of pairs) {
      const from = this.pixel(query), to = this.pixel(match);
      if (from || to) marks.push(from ?? to);
      if (!from || !to || !this.crosses(from, to) || Math.abs(from[0] - to[0]) + Math.abs(from[1] - to[1]) < 2) continue;
      const key = [...from, ...to].map((value) => value >> 1).join();
      if (drawn.has(key)) continue;
      drawn.add(key);
      pen.beginPath();
      pen.moveTo(...from);
      pen.lineTo(...to);
      pen.stroke();
    }
    this.dots(pen, marks, name, 3);
  }

  draw(pen) {
    for (const { first, stop } of run.sessions.slice(1)) this.route(pen, first, stop, "earlier", 1.5);
    if (run.plan.odometry.length) this.route(pen, 0, ownCount, "ghost", 1, !this.showsOdometry);
    for (const [start, stop, kind] of run.stretches) if (kind !== "none") this.route(pen, start, stop, kind, 6);
    this.route(pen, 0, ownCount, "route", 1.5);
    pen.globalAlpha = 0.35;
    this.links(pen, refusals, "refused");
    pen.globalAlpha = 1;
    this.links(pen, loops, "loop");
    pen.fillStyle = colour("soft");
    for (const { first, stop, number } of run.sessions) {
      const offset = run.plan.points.slice(first, stop).findIndex(Boolean), point = offset >= 0 && this.pixel(first + offset);
      if (!point) continue;
      pen.fillRect(point[0] - 3, point[1] - 3, 6, 6);
      pen.textAlign = point[0] > this.width / 2 ? "right" : "left";
      const label = [first ? `session ${number}` : "start", point[0] + (point[0] > this.width / 2 ? -8 : 8), point[1] + (first ? -9 : 9)];
      Object.assign(pen, { strokeStyle: colour("page"), lineWidth: 4 }).strokeText(...label);
      pen.fillText(...label);
    }
    const perUnit = this.fit * this.zoom / run.plan.step, length = roundStep(this.width / 5 / perUnit);
    const y = this.top + this.height + 24;
    pen.fillRect(this.left, y - 1, length * perUnit, 2);
    pen.textAlign = "left";
    pen.fillText(`${+length.toPrecision(1)} ${run.plan.unit}`, this.left + length * perUnit + 6, y);
  }

  drawSelection(pen) {
    if (selection.place !== null) {
      for (const [start, stop] of run.places[selection.place][1]) this.route(pen, start, stop, "ink", 3.5);
    }
    const query = this.pixel(selection.query), match = selection.match !== null && this.pixel(selection.match);
    if (query && match) {
      Object.assign(pen, { strokeStyle: colour("ink"), lineWidth: 1.5 });
      pen.beginPath();
      pen.moveTo(...query);
      pen.lineTo(...match);
      pen.stroke();
    }
    if (match) this.marker(pen, ...match, false);
    if (query) this.marker(pen, ...query, true);
  }

  focus() { return (this.width > 0 && this.shares(selection.query)) || null; }

  /** An earlier session's keyframe is reached through a loop to it. */
  pick(x, y) {
    const own = run.reasons.map((_, row) => [row, null]), matched = loops.filter(([, match]) => match >= ownCount);
    return nearestTo(x, y, own.concat(matched), ([query, match]) => this.pixel(match ?? query));
  }
}
