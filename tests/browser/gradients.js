// Runs each case's `probe` at its points, and gives five numbers for each point.
export default async function () {
  const results = {};
  let device;
  for (const { name, points } of await (await fetch("cases.json")).json()) {
    const { requestDevice, probe } = await import(`./${name}/${name}.js`);
    device ??= await requestDevice();
    const { first, second, counts, out } = probe.buffers;
    const inputs = [first, second, counts].map((make, k) => make(device, points.map((point) => point[k])));
    const found = out(device, 5 * points.length);
    await probe(device, points.length, ...inputs, found, points.length);
    results[name] = [...(await found.read())];
  }
  return results;
}
