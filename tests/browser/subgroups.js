// Adds each thread's number to one of a few sums, and tries a build for subgroups that no device has.
export default async function () {
  const [named, wrong] = await Promise.all(["named", "wrong"].map((name) => import(`./${name}/${name}.js`)));
  const device = await named.requestDevice();
  const { bins, sums } = named.tally.buffers;
  const given = [bins(device, Array.from({ length: 640 }, (_, k) => Math.floor(k / 50))), sums(device, 13)];
  await named.tally(device, 640, ...given);
  const refusal = await wrong.tally(device, 640, ...given).catch(({ message }) => message);
  return { features: named.tally.reflection.features, sums: [...(await given[1].read())], refusal };
}
