// Runs tests/targets/textures.dream on a texture of the page's own.
import { probe, requestDevice } from "./textures/textures.js";

export default async function () {
  const device = await requestDevice();
  const usage = GPUTextureUsage.TEXTURE_BINDING | GPUTextureUsage.COPY_DST;
  const texture = device.createTexture({ size: [2, 2], mipLevelCount: 2, format: "r8unorm", usage });
  device.queue.writeTexture({ texture }, Uint8Array.of(0, 255, 51, 153), { bytesPerRow: 2 }, [2, 2]);
  device.queue.writeTexture({ texture, mipLevel: 1 }, Uint8Array.of(255), {}, [1, 1]);
  const sampler = { filter: "linear", address: "repeat" };
  const [gradients, out] = [probe.buffers.gradients(device, 5), probe.buffers.out(device, 2, 1)];
  await probe(device, 1, texture, sampler, gradients, out);

  const refuses = (words, ...given) => probe(device, 1, ...given).then(() => false, ({ message }) => message.includes(words) || message);
  const mistakes = await Promise.all([
    refuses("GPUTexture", gradients, sampler, gradients, out),
    refuses("{ filter, address }", texture, device.createSampler(), gradients, out),
    refuses("equally long", texture, sampler, probe.buffers.gradients(device, 4), out),
    refuses("is 3 x 1, but has 2 texels", texture, sampler, gradients, { ...out, width: 3 }),
  ]);
  return { out: (await out.texels.read()).flat(), gradients: [...(await gradients.read())], mistakes };
}
