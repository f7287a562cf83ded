// Calls the shaders of module.dream, and gives what each check found and expected.
import * as exact from "./exact/exact.js";
import * as shaders from "./module/module.js";

export default async function () {
  const { requestDevice, kick, count, total, reverse, slope, apply, rotate, alone, defined } = shaders;
  const device = await requestDevice();
  const checks = [];
  const holds = async (name, buffer, expected) => checks.push({ name, found: [...(await buffer.read())], expected });
  const refuses = async (call, expected) => {
    const message = await (async () => call())().then(() => "no error", (error) => error.message);
    checks.push({ found: message.includes(expected) ? expected : message, expected });
  };

  const particle = { alive: true, at: [1, 2, 3], mass: 0, marks: [5, 6], phase: 0 };
  const particles = kick.buffers.particles(device, [particle, { ...particle, alive: false }]);
  const push = { push: [10, 20, 30], weights: [[0, 0], [1, 2], [0, 0]], turn: { c0: [0, 1], c1: [-1, 0] }, enabled: true, count: 9 };
  await kick(device, 2, particles, push, 1);
  const kicked = { alive: false, at: [11, 22, 33], mass: 8, marks: [-3, 2], phase: 2 };
  await holds("structs", particles, [kicked, { ...kicked, alive: true }]);

  const pair = (item0, item1) => ({ variant: "Pair", payload: { item0, item1 } });
  const path = (count) => ({ variant: "Path", payload: { at: [[1, 2], [3, 4]], count } });
  const marks = shaders.remark.buffers.marks(device, [{ variant: "Blank" }, pair(1.5, true), path({ variant: "Some", payload: { value: 5 } })]);
  await shaders.remark(device, 3, marks, path({ variant: "None" }));
  await holds("unions", marks, [path({ variant: "None" }), pair(3, false), pair(8, true)]);
  await refuses(() => shaders.remark(device, 3, marks, { variant: "Dot" }), "blank.variant must be one of Blank, Pair, Path");

  const grids = [[[3, 4, 2], [48, 1005003]], [{ groups: 70000 }, [420000, 141999]], [[5, 0], [0, 0]]];
  for (const [grid, expected] of grids) {
    const threads = count.buffers.threads(device, 2);
    await count(device, grid, threads);
    await holds(`the grid ${JSON.stringify(grid)}`, threads, expected);
  }

  // Two calls in one pass keep their own arguments, and a buffer may be the caller's own.
  const terms = total.buffers.terms(device, Float32Array.from({ length: 1000 }, (_, k) => k));
  const sum = total.buffers.sum(device, 1);
  const encoder = device.createCommandEncoder();
  const pass = encoder.beginComputePass();
  total.encode(device, pass, 1000, terms.buffer, sum);
  total.encode(device, pass, 1000, { buffer: terms.buffer, length: 3 }, sum);
  total.encode(device, pass, 1000, total.buffers.terms(device, []), sum);
  pass.end();
  device.queue.submit([encoder.finish()]);
  await holds("an encoder", sum, [499503]);

  const spread = Array.from({ length: 100000 }, (_, k) => (k === 0 ? 2 ** 40 : k === 99999 ? -(2 ** 40) : 0));
  sum.write([1]);
  for (const _ of [1, 2]) await exact.total(device, spread.length, exact.total.buffers.terms(device, spread), sum.buffer);
  await holds("a further pass", sum, [1]);
  await exact.total(device, 1000, terms, sum);
  await holds("a buffer of another module", sum, [499501]);

  const cells = reverse.buffers.values(device, Array(20).fill(4998));
  await reverse(device, 20, cells);
  await holds("scratch", cells, Array.from({ length: 20 }, (_, k) => k + 1));

  const keys = shaders.look_up.buffers.values(device, [1, 11, 50]);
  for (const _ of [1, 2]) await shaders.look_up(device, 3, keys);
  await holds("a table", keys, [9, 99, 0]);

  const [values, slopes] = [slope.buffers.values(device, [1, -3]), slope.buffers.slopes(device, 2)];
  await slope(device, 2, values, slopes);
  await holds("gradients", slopes, [2, -6]);

  const layer = apply.buffers.layer(device, { weights: Array.from({ length: 40 }, (_, k) => k), biases: [0.5, 0.25] });
  await apply(device, 1, layer, slopes);
  await holds("a layer", slopes, [190.5, 590.25]);

  const ring = rotate.buffers.values(device, [1, 2, 3, 4]);
  await rotate(device, 4, rotate.buffers.rounds(device, [3, 1]), ring);
  await alone(device, 1, ring);
  await holds("barriers", ring, [6, 1, 2, 3]);

  slopes.write([0.5, 0]);
  await shaders.branches(device, 1, slopes);
  await holds("branches", slopes, [-2.5, 1]);

  const out = defined.buffers.out(device, 12);
  await defined(device, 1, defined.buffers.given(device, [NaN, Infinity, 0, -2]), defined.buffers.whole(device, [0, 33]), out);
  const rounded = { read: async () => (await out.read()).map((number) => Math.round(number * 1024) / 1024) };
  await holds("defined results", rounded, [1, 0, 0, 1, -8, 1, 1, 0, 7, -1, 2, 0]);

  const odd = shaders.delete.buffers.function(device, [JSON.parse('{"__proto__": 1, "length": 2}')]);
  await shaders.delete(device, 1, odd, 3);
  await holds("names", odd, [JSON.parse('{"__proto__": 4, "length": 2}')]);
  for (const name of ["then_", "requestDevice_", "submit"]) await shaders[name](device, 1);

  await refuses(() => kick(device, 2, particles, push), "kick takes particles, kick, which after its grid");
  await refuses(() => kick(device, 2, terms, push, 1), "particles takes a buffer of another type");
  await refuses(() => kick(device, 2, [particle], push, 1), "particles must be a buffer");
  await refuses(() => kick(device, 2, particles, push, 1.5), "which must be of type i32");
  await refuses(() => kick(device, 2, particles, { ...push, count: -1 }, 1), "kick.count must be of type u32");
  await refuses(() => kick(device, 2, particles, { ...push, push: [1, 2] }, 1), "kick.push must be an array of 3");
  await refuses(() => kick(device, -2, particles, push, 1), "a grid is");
  await refuses(() => kick(device, 2 ** 40, particles, push, 1), "more threads along an axis");
  await refuses(() => particles.write([particle]), "cannot write 1 elements over 2");
  await refuses(() => particles.write([particle, {}]), "particles[1].alive must be of type bool");
  await refuses(() => particles.asFloats(), "more than floats");
  await refuses(() => total.buffers.terms(device, 2 ** 40), "cannot hold");
  await refuses(() => total(device, 1, { buffer: sum.buffer, length: 2 }, slopes), "no room for 2");
  await refuses(() => kick(device, 2, ring.buffer, push, 1), "particles ends within an element of 48 bytes");
  await refuses(() => slope(device, 2, values, sum), "values and slopes must be equally long");
  await refuses(() => apply(device, 1, terms, slopes), "a layer from 20 to 2 values");
  await refuses(() => apply(device, 1, terms.buffer, slopes), "elements, not 1000");
  await refuses(() => layer.write({ weights: [1], biases: [1] }), "40 weights and 2 biases");
  await refuses(() => rotate(device, 4, ring, ring), "to rotate as both rounds and values");
  await refuses(() => total(device, 1, sum, sum.asFloats()), "to total as both terms and sum");
  await refuses(() => rotate.encode(device, device.createCommandEncoder(), 4, ring, ring.buffer), "as both rounds and values");

  // A device that asks for nothing has only the limits that browsers guarantee.
  const plain = await (await navigator.gpu.requestAdapter()).requestDevice();
  const nine = (device) => [...Array(8).fill(shaders.many.buffers.a(device, [3])), shaders.many.buffers.out(device, 1)];
  const lacking = "many needs 9 storage buffers, but this device's maxStorageBuffersPerShaderStage is 8";
  await refuses(() => shaders.many(plain, 1, ...nine(plain)), lacking);
  await refuses(() => shaders.many.prepare(plain), lacking);
  await refuses(() => shaders.roomy(plain, 1, alone.buffers.values(plain, 2)), "bytes of workgroup memory, but this device's");
  await refuses(() => shaders.wide(plain, 1, alone.buffers.values(plain, 2)), "wide needs 512 threads in a workgroup");
  await refuses(() => alone(plain, 1, alone.buffers.values(plain, 2 ** 25 + 1)), "values holds 134217732 bytes");

  for (const { train } of [shaders, exact]) {
    const layers = train.buffers.network.layers.map((make, k) => make(plain, { weights: [k + 1], biases: [0] }));
    const sums = train.buffers.gradients.layers.map(({ weights, biases }) => ({ weights: weights(plain, [1]), biases: biases(plain, 1) }));
    const value = train.buffers.out(plain, 1);
    const step = (layers, sums) => train(plain, 1, { layers, scale: 0.5 }, { layers: sums, scale: 0 }, value);
    await step(layers, sums);
    await holds("a network", value, [20160]);
    await holds("its gradients", sums[7].weights, [2521]);
    await holds("those of its biases", sums[2].biases, [6720]);
    await refuses(() => step(layers.slice(1), sums), "network.layers must be an array of 8");
    await refuses(() => step(layers, sums.with(7, sums[0])), "as both gradients.layers[0].weights and gradients.layers[7].weights");
  }

  const shared = nine(device);
  await shaders.many(device, 1, ...shared);
  await holds("one read-only buffer for eight parameters", shared[8], [24]);

  ring.destroy();
  await refuses(() => alone(device, 1, ring), "destroyed");
  return checks;
}
