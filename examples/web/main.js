// From the root of the repository:
//
//     dreamc build examples/web/splats.dream --target wgsl -o examples/web/shaders
//     python3 -m http.server --bind 127.0.0.1 --directory examples/web
//
// The address may choose the sizes, as in index.html?side=256&splats=900.

const RATE = 0.02;

const element = (id) => document.getElementById(id);

function square(id, side) {
  Object.assign(element(id), { width: side, height: side });
  return element(id).getContext("2d", { willReadFrequently: true });
}

function drawLandscape(context) {
  const sky = context.createLinearGradient(0, 0, 0, 0.7);
  ["#1d2b64", "#c2558b", "#ffc371"].forEach((colour, k) => sky.addColorStop(k / 2, colour));
  const shapes = [
    [sky, "M0 0H1V1H0Z"],
    ["#fff3c4", "M.8 .4A.12 .12 0 1 1 .8 .399Z"],
    ["#3b2a5a", "M0 .7L.25 .38L.45 .62L.56 .53L.8 .72H0Z"],
    ["#12405e", "M0 .7H1V1H0Z"],
    ["#f4b860", "M.62 .72H.74L.8 .97H.56Z"],
  ];
  context.setTransform(context.canvas.width, 0, 0, context.canvas.height, 0, 0);
  for (const [fill, path] of shapes) {
    context.fillStyle = fill;
    context.fill(new Path2D(path));
  }
}

function drawChart(losses) {
  const [context, { width, height }] = [element("chart").getContext("2d"), element("chart")];
  const logs = losses.map(Math.log);
  const [low, high] = [Math.min(...logs), Math.max(...logs)];
  context.clearRect(0, 0, width, height);
  context.beginPath();
  logs.forEach((log, k) => context.lineTo((k / (logs.length - 1)) * width, 10 + ((high - log) / (high - low)) * (height - 20)));
  Object.assign(context, { strokeStyle: "#3b82f6", lineWidth: 4 });
  context.stroke();
}

/** Colourless splats on a grid. */
function firstSplats(count) {
  const across = Math.ceil(Math.sqrt(count));
  const place = (cell) => ((cell + 0.5) / across) * 4 - 2;
  return Array.from({ length: count }, (_, k) => ({
    centre: [place(k % across), place(Math.floor(k / across))],
    tightness: [across / 12, across / 12],
    colour: [0, 0, 0],
    shear: 0,
  }));
}

async function train({ requestDevice, GpuOptimizer, measure, render }) {
  const device = await requestDevice();
  const isSoftware = device.adapterInfo?.isFallbackAdapter;
  const asked = new URLSearchParams(location.search);
  const side = Number(asked.get("side") ?? (isSoftware ? 48 : 128));
  const count = Number(asked.get("splats") ?? (isSoftware ? 64 : 256));
  await Promise.all([measure, render].map((shader) => shader.prepare(device)));
  const splats = measure.buffers.splats(device, count);
  const picture = measure.buffers.picture(device, side * side);
  const loss = measure.buffers.loss(device, 1);
  const pixels = render.buffers.pixels(device, side * side);

  const [wanted, painting] = [square("picture", side), square("painting", side)];
  const upload = () => picture.write(new Uint32Array(wanted.getImageData(0, 0, side, side).data.buffer));
  let step, losses, adam, slopes;
  element("restart").onclick = () => {
    [step, losses] = [0, []];
    splats.write(firstSplats(count));
    adam?.destroy();
    adam = GpuOptimizer.adam(device, { rate: RATE, beta2: 0.99 });
    slopes = adam.add(splats);
    drawLandscape(wanted);
    upload();
  };
  element("picture").onpointerdown = element("picture").onpointermove = ({ buttons, offsetX, offsetY, target }) => {
    if (!buttons) return;
    wanted.fillStyle = element("brush").value;
    wanted.beginPath();
    wanted.arc(offsetX / target.clientWidth, offsetY / target.clientHeight, 0.04, 0, 2 * Math.PI);
    wanted.fill();
    upload();
  };
  element("restart").click();

  for (;;) {
    const encoder = device.createCommandEncoder();
    encoder.clearBuffer(loss.buffer);
    measure.encode(device, encoder, side * side, splats, slopes, picture, side, loss);
    adam.encode(encoder);
    render.encode(device, encoder, side * side, splats, side, pixels);
    device.queue.submit([encoder.finish()]);

    const [[error], painted] = await Promise.all([loss.read(), pixels.read()]);
    painting.putImageData(new ImageData(new Uint8ClampedArray(painted.buffer), side), 0, 0);
    losses = [...losses.slice(-999), error];
    drawChart(losses);
    element("step").value = ++step;
    element("loss").value = error.toPrecision(3);
    await new Promise(requestAnimationFrame);
  }
}

const notBuilt = () => {
  throw new Error("The shaders are not built. Run: dreamc build splats.dream --target wgsl -o shaders");
};
import("./shaders/splats.js")
  .catch(notBuilt)
  .then(train)
  .catch((error) => (element("problem").textContent = error.message));
