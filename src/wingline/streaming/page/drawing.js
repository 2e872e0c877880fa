// The two canvases: boxes over the video, and the chart of bit rates.

const BOX_COLOURS = ["#ffd84d", "#5fe3ff", "#ff8ad8", "#9dff6b", "#ff9f5a", "#c3a6ff"];
const LABEL_HEIGHT = 15;
export const CHART_POINTS = 60;

export function formatRate(bps) {
  return bps >= 999_500 ? `${(bps / 1e6).toFixed(2)} Mbit/s` : `${Math.round(bps / 1e3)} kbit/s`;
}

/** Clear `canvas`, and return a context that draws in CSS pixels at the device's resolution. */
function clearCanvas(canvas) {
  const { clientWidth: width, clientHeight: height } = canvas;
  const size = [width, height].map((side) => Math.round(side * devicePixelRatio));
  if (canvas.width !== size[0] || canvas.height !== size[1]) [canvas.width, canvas.height] = size;
  const context = canvas.getContext("2d");
  context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  context.clearRect(0, 0, width, height);
  context.font = "11px system-ui, sans-serif";
  context.lineWidth = 1.5;
  return { context, width, height };
}

export function drawBoxes(canvas, frame, boxes) {
  const { context, width, height } = clearCanvas(canvas);
  const scale = Math.min(width / frame.width, height / frame.height);
  const occupied = boxes.map((box) => ({
    x: (width - scale * frame.width) / 2 + scale * box.left,
    y: (height - scale * frame.height) / 2 + scale * box.top,
    width: scale * box.width,
    height: scale * box.height,
  }));
  boxes.forEach((box, index) => {
    const rect = occupied[index];
    const hue = [...box.name].reduce((sum, character) => sum + character.codePointAt(0), 0);
    const colour = BOX_COLOURS[hue % BOX_COLOURS.length];
    context.strokeStyle = colour;
    context.setLineDash(box.isStationary ? [4, 3] : []);
    context.strokeRect(rect.x - 1, rect.y - 1, rect.width + 2, rect.height + 2);

    // A track id is not the sighting's number, so it is not displayed.
    const text = box.name;
    const size = { width: context.measureText(text).width + 6, height: LABEL_HEIGHT };
    const x = Math.min(rect.x - 2, width - size.width);
    // Put the label above or below the box, or omit it: it must never cover a target.
    const label = [rect.y - LABEL_HEIGHT - 2, rect.y + rect.height + 2]
      .map((y) => ({ x, y, ...size }))
      .find((area) => area.y >= 0 && !occupied.some((other) => intersects(area, other)));
    if (!label) return;
    occupied.push(label);
    context.fillStyle = "#000a";
    context.fillRect(label.x, label.y, label.width, LABEL_HEIGHT);
    context.fillStyle = colour;
    context.fillText(text, label.x + 3, label.y + LABEL_HEIGHT - 4);
  });
}

function intersects(a, b) {
  return a.x < b.x + b.width && b.x < a.x + a.width && a.y < b.y + b.height && b.y < a.y + a.height;
}

/** Draw `points`, each of which maps a curve's CSS colour name to an optional bit rate. */
export function drawChart(canvas, points) {
  const { context, width, height } = clearCanvas(canvas);
  const getColour = (name) => getComputedStyle(canvas).getPropertyValue(`--${name}`);
  const peak = Math.max(1e5, ...points.flatMap((point) => [point.stream ?? 0, point.full ?? 0]));
  const decade = 10 ** Math.floor(Math.log10(peak));
  const top = decade * Math.ceil(peak / decade);
  const toY = (bps) => height - 1 - ((height - 17) * Math.min(bps, top)) / top;
  context.fillStyle = getColour("line");
  for (const bps of [0, top / 2, top]) context.fillRect(0, Math.round(toY(bps)), width, 1);
  context.fillStyle = getColour("muted");
  context.fillText(formatRate(top), 0, 11);
  for (const curve of ["limit", "full", "stream"]) {
    context.strokeStyle = getColour(curve);
    context.beginPath();
    points.forEach((point, index) => {
      if (point[curve] === undefined) return;
      const x = width * (1 - (points.length - 1 - index) / (CHART_POINTS - 1));
      if (points[index - 1]?.[curve] === undefined) context.moveTo(x, toY(point[curve]));
      else context.lineTo(x, toY(point[curve]));
    });
    context.stroke();
  }
}
