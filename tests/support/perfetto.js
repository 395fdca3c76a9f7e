// Loads a trace into Perfetto's own engine and prints what a query finds: perfetto.js ENGINE_FOLDER TRACE SQL
// The query must give one string.
const fs = require("fs");
const vm = require("vm");
const [folder, trace, sql] = process.argv.slice(2);

const varint = (n) => (n < 128 ? [n] : [(n % 128) + 128, ...varint(Math.floor(n / 128))]);
const number = (field, value) => Buffer.from([...varint(field * 8), ...varint(value)]);
const bytes = (field, data) => Buffer.concat([Buffer.from([...varint(field * 8 + 2), ...varint(data.length)]), data]);

function fields(data = Buffer.alloc(0)) {
  const found = {};
  let at = 0;
  const read = () => (data[at] < 128 ? data[at++] : data[at++] - 128 + 128 * read());
  while (at < data.length) {
    const tag = read();
    const value = read();
    found[tag >> 3] = tag % 8 === 2 ? data.subarray(at, (at += value)) : value;
  }
  return found;
}

// The engine expects to be a web worker.
const worker = { console: { ...console, warn() {} }, performance, crypto: globalThis.crypto, TextDecoder, URL, setTimeout, Uint8Array };
worker.self = worker;
worker.WorkerGlobalScope = worker.importScripts = function () {};
worker.location = { href: "http://127.0.0.1/" };
worker.XMLHttpRequest = class {
  open(_, name) {
    this.response = new Uint8Array(fs.readFileSync(`${folder}/${name}`)).buffer;
  }
  send() {}
};
vm.runInNewContext(fs.readFileSync(`${folder}/engine_bundle.js`, "utf8"), worker);

const replies = [];
const port = { postMessage: (data) => replies.push(Buffer.from(data)) };
worker.onmessage({ data: port });
let sequence = 0;
function call(method, argument = Buffer.alloc(0)) {
  replies.length = 0;
  port.onmessage({ data: new Uint8Array(bytes(1, Buffer.concat([number(1, sequence++), number(2, method), argument]))) });
  return fields(fields(Buffer.concat(replies))[1]);
}

process.once("beforeExit", () => {
  const [APPEND, FINALIZE, QUERY] = [1, 2, 3];
  const loadError = fields(call(APPEND, bytes(101, fs.readFileSync(trace)))[201])[2];
  call(FINALIZE);
  const result = fields(call(QUERY, bytes(103, bytes(1, Buffer.from(sql))))[203]);
  if (loadError || result[2]?.length) throw new Error(String(loadError || result[2]));
  console.log(String(fields(result[3])[5]).replace(/\0$/, ""));
});
