// Draws with the example's own code: once with the stand-in in place of the exported file, and once as it is.
import { painter } from "./cube.js";

async function pixels(device) {
  const format = "rgba32float";
  const texture = device.createTexture({ size: [SIDE, SIDE], format, usage: GPUTextureUsage.RENDER_ATTACHMENT | GPUTextureUsage.COPY_SRC });
  (await painter(device, format))(texture, ANGLE);
  const buffer = device.createBuffer({ size: 16 * SIDE * SIDE, usage: GPUBufferUsage.MAP_READ | GPUBufferUsage.COPY_DST });
  const encoder = device.createCommandEncoder();
  encoder.copyTextureToBuffer({ texture }, { buffer, bytesPerRow: 16 * SIDE }, [SIDE, SIDE]);
  device.queue.submit([encoder.finish()]);
  await buffer.mapAsync(GPUMapMode.READ);
  return [...new Float32Array(buffer.getMappedRange())];
}

export default async function () {
  const [device, real] = [await (await navigator.gpu.requestAdapter()).requestDevice(), fetch];
  globalThis.fetch = async (url) => (`${url}`.endsWith("neural_texture.wgsl") ? new Response(STAND_IN) : real(url));
  const seen = await pixels(device).finally(() => (globalThis.fetch = real));
  return [seen, await pixels(device)];
}
