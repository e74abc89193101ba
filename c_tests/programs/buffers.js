// Compresses buffers, which live outside the JavaScript heap, on the thread pool.
const { createHash } = require("crypto");
const { promisify } = require("util");
const zlib = require("zlib");

async function digest(number) {
  const records = Array.from({ length: 500 * number }, (_, id) => ({ id, text: "x".repeat(id % 97) }));
  const packed = await promisify(zlib.gzip)(JSON.stringify(records));
  return createHash("sha256").update(await promisify(zlib.gunzip)(packed)).digest("hex");
}

Promise.all(Array.from({ length: 40 }, (_, number) => digest(number))).then((digests) =>
  console.log(digests.join("\n")),
);
