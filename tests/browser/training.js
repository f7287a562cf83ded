// Does what the `main` of training.dream does, and then makes mistakes.
import { requestDevice, GpuOptimizer, paint, paint_reverse, miss, miss_reverse, gather_logging, gather_reverse } from "./training/training.js";

const device = await requestDevice();

async function train(optimizer, fieldRates) {
  const bumps = paint.buffers.bumps(device, [{ centre: 0.2, kind: 7, height: 1 }, { centre: 0.7, kind: -1, height: -0.5 }]);
  const layer = paint.buffers.layer(device, { weights: [0.5, -0.3, 0.2, 0.8, -0.6, 0.4], biases: [0.1, 0, -0.2] });
  const [dBumps, dLayer] = [optimizer.add(bumps, { fieldRates }), optimizer.add(layer, { rateScale: 0.5 })];
  const [ys, old, dYs] = [0, 1, 2].map(() => paint.buffers.ys(device, 32));
  for (let step = 0; step < 12; step++) {
    dYs.write(new Float32Array(32).fill(1));
    const encoder = device.createCommandEncoder();
    paint.encode(device, encoder, 32, bumps, layer, ys);
    encoder.copyBufferToBuffer(ys.buffer, 0, old.buffer, 0, ys.buffer.size);
    miss.encode(device, encoder, 32, ys);
    miss_reverse.encode(device, encoder, 32, old, dYs);
    paint_reverse.encode(device, encoder, 32, bumps, layer, ys, dBumps, dLayer.weights, dLayer.biases, dYs);
    if (step % 2) optimizer.encode(encoder);
    device.queue.submit([encoder.finish()]);
    if (step % 2 === 0) await optimizer.step();
  }
  const { weights, biases } = await layer.readLayer();
  return [...(await bumps.read()).flatMap(Object.values), ...weights, ...biases, await optimizer.steps()];
}

/** The slopes of the sum of `out`, after a first log that is too short. */
async function logged() {
  const { xs: floats, taken: ints, log: words } = gather_logging.buffers;
  const [xs, out] = [floats(device, Array.from({ length: 16 }, (_, k) => k)), floats(device, 48)];
  const short = await gather_logging(device, 16, xs, ints(device, 1), out, 3, words(device, 1 + 16)).catch((error) => error);
  const [taken, log, dXs] = [ints(device, 1), words(device, 1 + 16 * short.wordsPerThread), floats(device, 16)];
  await gather_logging(device, 16, xs, taken, out, 3, log);
  await gather_reverse(device, 16, xs, taken, out, 3, dXs, floats(device, new Float32Array(48).fill(1)), log);
  return [...(await dXs.read())];
}

async function withNaN() {
  const [adam, values] = [GpuOptimizer.adam(device), miss.buffers.ys(device, [1, 2])];
  const gradients = adam.add(values);
  try {
    for (let step = 0; step < 40; step++) {
      gradients.write([1, NaN]);
      await adam.step();
    }
  } catch ({ message }) {
    return [message, await adam.skipped(), ...(await values.read())];
  }
}

export default async function () {
  const tuned = { rate: 0.05, beta1: 0.8, beta2: 0.95, epsilon: 0.01, weightDecay: 0.1, schedule: [0.25, 0.5, 1] };
  const trained = [
    await train(GpuOptimizer.adam(device)),
    await train(GpuOptimizer.adam(device, tuned), { centre: 0.25, kind: 0, height: 2 }),
    await train(GpuOptimizer.sgd(device, { rate: 0.02, momentum: 0.5, clipNorm: 3, clipValue: 1.5 })),
  ];
  const [floats, adam] = [(length) => miss.buffers.ys(device, length), GpuOptimizer.adam(device)];
  const values = floats(4);
  adam.add(values);
  const mistakes = [
    () => GpuOptimizer.adam(device, { lr: 0.1 }),
    () => GpuOptimizer.adam(device, { beta1: 1 }),
    () => GpuOptimizer.sgd(device),
    () => adam.add(values),
    () => adam.add(values.buffer),
    () => adam.step().then(() => adam.add(floats(1))),
    () => miss_reverse(device, 32, floats(32), floats(16)),
    () => miss_reverse(device, [32, 2], floats(32), floats(32)),
    () => gather_logging.encode(device, device.createCommandEncoder(), 16),
  ];
  const said = [];
  for (const mistake of mistakes) said.push(await Promise.resolve().then(mistake).then(() => "nothing", ({ message }) => message));
  return { trained, logged: await logged(), withNaN: await withNaN(), said };
}
